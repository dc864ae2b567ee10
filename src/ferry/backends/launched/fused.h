// The bodies of the fused kernels. On a GPU a small kernel costs about what its launch does, so
// each of these stands for several launches.
#pragma once

#include <ferry/backends/cells.h>
#include <ferry/backends/launched/teams.h>

namespace ferry::fused {

/// A cell of cells.h at one step. One item per unit of each running sequence.
template <class T, class Body>
struct CellStep {
  Body cell;
  Index first_row, hidden;

  struct Unit {
    Index offset;

    FERRY_PORTABLE T load(const T* row) const { return row[offset]; }
    FERRY_PORTABLE void store(T* row, T value) const { row[offset] = value; }
  };

  FERRY_PORTABLE void operator()(Index item) const {
    cell(item / hidden, first_row + item / hidden, Unit{item % hidden});
  }
};

/// The [source, width] matrices of a batch.
template <class T>
struct Memory {
  const T* data;
  Index source, width;

  /// out[s] = finish(s, row s . vector)
  template <class Team, class Finish>
  FERRY_PORTABLE void score(const Team& team, Index sequence, const T* vector, T* out,
                            Finish finish) const {
    team.split(source, [&](const auto& part, Index s) {
      const T* row = data + (sequence * source + s) * width;
      const T dot = team::sum<T>(part, width, [&](Index i) { return row[i] * vector[i]; });
      team::once(part, [&] { out[s] = finish(s, dot); });
    });
  }

  /// out = the rows' sum under `weights`
  template <class Team>
  FERRY_PORTABLE void mix(const Team& team, Index sequence, const T* weights, T* out) const {
    team.for_each(width, [&](Index i) {
      T total = 0;
      for (Index s = 0; s < source; ++s)
        total += weights[s] * data[(sequence * source + s) * width + i];
      out[i] = total;
    });
  }
};

/// Score, mask, softmax and context. One team per query.
template <class T>
struct AttendQuery {
  Memory<T> keys, values;
  const T* queries;
  const bool* padding;
  T* weights;
  T* context;
  Index steps;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index query) const {
    const Index sequence = query / steps;
    const Index source = keys.source;
    T* w = weights + query * source;
    keys.score(team, sequence, queries + query * keys.width, w, [&](Index s, T dot) {
      return padding && padding[sequence * source + s] ? T{-INFINITY} : dot;
    });
    const team::Normalizer<T> normalizer(team, w, source);
    team.for_each(source, [&](Index s) { w[s] = normalizer.probability(w[s]); });
    values.mix(team, sequence, w, context + query * values.width);
  }
};

template <class T>
struct AttendQueryBackward {
  Memory<T> keys, values;
  const T* weights;
  const T* dcontext;
  const T* dweights;
  T* dscores;
  T* dqueries;
  Index steps;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index query) const {
    const Index sequence = query / steps;
    const Index source = keys.source;
    const T* w = weights + query * source;
    T* d = dscores + query * source;
    values.score(team, sequence, dcontext + query * values.width, d, [&](Index s, T dot) {
      return dweights ? dot + dweights[query * source + s] : dot;
    });
    const T total = team::sum<T>(team, source, [&](Index s) { return d[s] * w[s]; });
    team.for_each(source, [&](Index s) { d[s] = formula::SoftmaxGradient::of(d[s], w[s], total); });
    keys.mix(team, sequence, d, dqueries + query * keys.width);
  }
};

/// One team per row.
template <class T>
struct SurprisalRow {
  const T* logits;
  const Index* ids;
  T* normalizers;
  T* out;
  Index classes;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index row) const {
    const T* x = logits + row * classes;
    const T normalizer = team::Normalizer<T>(team, x, classes).log();
    team::once(team, [&] {
      normalizers[row] = normalizer;
      out[row] = normalizer - x[ids[row]];
    });
  }
};

/// One item per logit.
template <class T>
struct SurprisalBackward {
  const T* logits;
  const Index* ids;
  const T* normalizers;
  const T* dy;
  T* dlogits;
  Index classes;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index row = item / classes;
    const T scaled = formula::ScaledSoftmax::of(logits[item], normalizers[row], dy[row]);
    dlogits[item] = item % classes == ids[row] ? scaled - dy[row] : scaled;
  }
};

/// The shares of several arrays in one launch, whose items are numbered through all of them. It has
/// to fit the 4 KiB that every GPU allows a kernel's arguments.
template <class Part>
struct Parts {
  static constexpr int capacity = 3900 / (sizeof(Part) + sizeof(Index));

  void add(const Part& part, Index items) {
    parts[count] = part;
    ends[count] = total() + items;
    ++count;
  }
  Index total() const { return count == 0 ? 0 : ends[count - 1]; }

  /// Also makes `item` count from the start of its part.
  FERRY_PORTABLE const Part& find(Index& item) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int middle = (low + high) / 2;
      item < ends[middle] ? high = middle : low = middle + 1;
    }
    if (low > 0) item -= ends[low - 1];
    return parts[low];
  }

  Part parts[capacity];
  Index ends[capacity];
  int count = 0;
};

/// A formula on several sets of dense operands. One item per element.
template <class F, class T>
struct MapMany {
  static constexpr int outputs = formula::output_count<F>;
  static constexpr int streams = outputs + formula::input_count<F>;

  struct Part {
    T* data[streams];  ///< outputs first; null for a constant
    T constants[streams];
  };

  Parts<Part> parts;

  FERRY_PORTABLE void operator()(Index item) const {
    const Part& part = parts.find(item);
    const auto results = formula::evaluate<F>([&](int i) {
      return part.data[outputs + i] ? part.data[outputs + i][item] : part.constants[outputs + i];
    });
    for (int i = 0; i < outputs; ++i) part.data[i][item] = results[i];
  }
};

/// One team per piece of each array.
template <class T>
struct SumOfSquares {
  struct Part {
    const T* data;
    element::Pieces pieces;
  };

  Parts<Part> parts;
  double* out;

  template <class Team>
  FERRY_PORTABLE void operator()(const Team& team, Index item) const {
    Index piece = item;
    const Part& part = parts.find(piece);
    const T* x = part.data + part.pieces.start(piece);
    const T total =
        team::sum<T>(team, part.pieces.size(piece), [x](Index j) { return x[j] * x[j]; });
    team::once(team, [&] { out[item] = total; });
  }
};

}  // namespace ferry::fused
