// Kernel bodies for a team of threads per item: plain data with an `operator()(team, item)`. All
// threads of a team run the body in step, and share out work through
//   team.reduce(n, start, term, merge)  merges term(j) for all j < n; every thread gets the result
//   team.for_each(n, body)              body(j) for each j < n; afterwards all see what was written
//   team.split(n, body)                 the same with body(smaller team, j)
// so that a body holds all the index arithmetic and none of the synchronization.
#pragma once

#include <ferry/backends/launched/elements.h>

namespace ferry::team {

template <class T, class Team, class Term>
FERRY_PORTABLE T sum(const Team& team, Index n, Term term) {
  return team.reduce(n, T{0}, term, [](T a, T b) { return a + b; });
}

template <class Team, class Body>
FERRY_PORTABLE void once(const Team& team, Body body) {
  team.for_each(1, [&](Index) { body(); });
}

/// One item per piece of each row of [rows, n].
template <class T, Reduction Kind>
struct ReduceRows {
  const T* in;
  T* out;
  element::Pieces pieces;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index item) const {
    constexpr T start = Reducer<Kind>::template start<T>();
    const T* x = in + pieces.start(item);
    const T total = team.reduce(
        pieces.size(item), start, [&](Index j) { return Reducer<Kind>::next(start, x[j]); },
        [](T a, T b) { return Reducer<Reducer<Kind>::of_partials>::next(a, b); });
    once(team, [&] { out[item] = total; });
  }
};

/// The two numbers that turn a row into probabilities: exp(x - shift) / sum.
template <class T>
struct Normalizer {
  template <class Team>
  FERRY_PORTABLE Normalizer(const Team& team, const T* x, Index n)
      : shift(formula::softmax_shift(team.reduce(
            n, T{-INFINITY}, [x](Index j) { return x[j]; },
            [](T a, T b) { return formula::Maximum::of(a, b); }))),
        total(sum<T>(team, n, [x, by = shift](Index j) { return formula::exp(x[j] - by); })) {}

  FERRY_PORTABLE T log() const { return shift + formula::log(total); }
  FERRY_PORTABLE T probability(T x) const {
    return formula::exp(x - shift) / formula::softmax_divisor(total);
  }
  FERRY_PORTABLE T log_probability(T x) const {
    return x - shift - formula::log(formula::softmax_divisor(total));
  }

  T shift, total;
};

/// One item per row.
template <class T>
struct SoftmaxRow {
  Softmax kind;
  const T* in;
  T* out;
  Index n;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index row) const {
    const T* x = in + row * n;
    const Normalizer<T> normalizer(team, x, n);
    if (kind == Softmax::log_normalizer) {
      once(team, [&] { out[row] = normalizer.log(); });
      return;
    }
    team.for_each(n, [&](Index j) {
      out[row * n + j] = kind == Softmax::probabilities ? normalizer.probability(x[j])
                                                        : normalizer.log_probability(x[j]);
    });
  }
};

/// One item per row. Each round finds the best of what ranks after the last round's winner, so it
/// is for a small k.
template <class T>
struct TopK {
  const T* in;
  T* values;
  Index* positions;
  Index n, k;

  struct Entry {
    T value;
    Index position;  ///< -1 for none
  };

  FERRY_PORTABLE static bool precedes(const Entry& a, const Entry& b) {
    return outranks(a.value, b.value) || (!outranks(b.value, a.value) && a.position < b.position);
  }

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index row) const {
    const Entry none{T{0}, -1};
    Entry last = none;
    for (Index round = 0; round < k; ++round) {
      last = team.reduce(
          n, none,
          [&](Index j) {
            const Entry entry{in[row * n + j], j};
            return round == 0 || precedes(last, entry) ? entry : none;
          },
          [](const Entry& a, const Entry& b) {
            return b.position < 0 || (a.position >= 0 && precedes(a, b)) ? a : b;
          });
      once(team, [&] {
        values[row * k + round] = last.value;
        positions[row * k + round] = last.position;
      });
    }
  }
};

}  // namespace ferry::team
