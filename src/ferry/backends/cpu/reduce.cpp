#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/packet.h>
#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/launched/elements.h>

namespace ferry::cpu {
namespace {

// Long axes are reduced in pieces of a fixed length. That keeps float32 sums accurate, and the same
// for any number of threads.
constexpr Index run_piece = 8192;
constexpr Index column_piece = 128;
constexpr Index columns_at_once = 1024;

template <class T, Reduction Kind>
T across_lanes(Packet<T> packet) {
  if constexpr (Kind == Reduction::sum && std::floating_point<T>) {
    return simd::predux(packet.raw);
  } else {
    T total = Reducer<Kind>::template start<T>();
    for (const T lane : packet.to_array()) total = Reducer<Kind>::next(total, lane);
    return total;
  }
}

/// Folds `next(total, packet)` over a run, in several chains that hide each other's latency, and
/// joins those with `merge`.
template <class T, class Next, class Merge>
[[gnu::flatten]] Packet<T> fold(const T* x, Index count, T start, Next next, Merge merge) {
  constexpr int chains = 4;
  Packet<T> totals[chains] = {start, start, start, start};
  Index at = 0;
  for (; at + chains * lanes<T> <= count; at += chains * lanes<T>) {
    for (int i = 0; i < chains; ++i) totals[i] = next(totals[i], load(x + at + i * lanes<T>));
  }
  Packet<T> total = merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
  for_packets<T>(count - at, [&](Index i, auto width) {
    total = next(total, load_or(x + at + i, width, start));
  });
  return total;
}

template <class T, Reduction Kind>
T reduce_run(const T* x, Index count) {
  constexpr Reduction rest = Reducer<Kind>::of_partials;
  using V = Packet<T>;
  return across_lanes<T, rest>(fold(
      x, count, Reducer<Kind>::template start<T>(),
      [](V a, V b) { return Reducer<Kind>::next(a, b); },
      [](V a, V b) { return Reducer<rest>::next(a, b); }));
}

template <class T, Reduction Kind>
[[gnu::flatten]] void reduce_columns(const T* x, Index rows, Index stride, Index columns, T* out) {
  const Packet<T> start = Reducer<Kind>::template start<T>();
  alignas(Packet<T>) T totals[columns_at_once];
  for (Index at = 0; at < columns; at += lanes<T>) store(totals + at, start);
  for (Index row = 0; row < rows; ++row, x += stride) {
    for_packets<T>(columns, [&](Index at, auto width) {
      store(totals + at, Reducer<Kind>::next(load(totals + at), load(x + at, width)));
    });
  }
  std::copy_n(totals, columns, out);
}

template <class T, Reduction Kind>
void reduce_middle(const Array& in, const Array& out) {
  const Index n = in.size(1);
  const Index inner = in.size(2);
  const Index piece = inner == 1 ? run_piece : column_piece;
  const Index pieces = ceil_div(n, piece);
  const Index blocks = ceil_div(inner, columns_at_once);
  const Array partials = pieces == 1 ? out : in.empty_like({in.size(0), pieces, inner});
  const T* from = in.host_data<T>();
  T* to = partials.host_data<T>();

  const Index tasks = in.size(0) * pieces * blocks;
  parallel_for(tasks, 10 + 0.3 * in.count() / tasks, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index line = task / blocks;
      const Index column = task % blocks * columns_at_once;
      const Index first = line % pieces * piece;
      const T* x = from + (line / pieces * n + first) * inner + column;
      const Index count = std::min(piece, n - first);
      if (inner == 1) {
        to[line] = reduce_run<T, Kind>(x, count);
      } else {
        reduce_columns<T, Kind>(x, count, inner, std::min(columns_at_once, inner - column),
                                to + line * inner + column);
      }
    }
  });
  if (pieces > 1) reduce_middle<T, Reducer<Kind>::of_partials>(partials, out);
}

template <class T>
[[gnu::flatten]] void softmax_row(Softmax kind, const T* x, Index count, T* out) {
  using V = Packet<T>;
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  // A NaN that the maximum misses still reaches the sum.
  const auto higher = [](V a, V b) { return larger(a, b); };
  const T shift =
      formula::softmax_shift(simd::predux_max(fold(x, count, lowest, higher, higher).raw));

  V sums = 0;
  for_packets<T>(count, [&](Index at, auto width) {
    const V term = exp(load_or(x + at, width, lowest) - shift);
    if (kind == Softmax::probabilities) store(out + at, term, width);
    sums = sums + term;
  });
  const T sum = simd::predux(sums.raw);

  if (kind == Softmax::log_normalizer) {
    *out = shift + std::log(sum);
  } else if (kind == Softmax::probabilities) {
    const V scale = 1 / formula::softmax_divisor(sum);
    for_packets<T>(count, [&](Index at, auto width) {
      store(out + at, load(out + at, width) * scale, width);
    });
  } else {
    const V log_sum = std::log(formula::softmax_divisor(sum));
    for_packets<T>(count, [&](Index at, auto width) {
      store(out + at, load(x + at, width) - shift - log_sum, width);
    });
  }
}

}  // namespace

void CpuBackend::reduce(Reduction kind, const Array& in, const Array& out) {
  with_reduction(in.dtype(), kind,
                 [&]<class T, Reduction Kind>() { reduce_middle<T, Kind>(in, out); });
}

void CpuBackend::prefix_sum(const Array& in, const Array& out) {
  with_number(in.dtype(), [&]<class T>() {
    const element::PrefixSum<T> sum_line{in.host_data<T>(), out.host_data<T>(), in.size(1),
                                         in.size(2)};
    parallel_for(in.size(0) * in.size(2), 3.0 * in.size(1), [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) sum_line(line);
    });
  });
}

void CpuBackend::softmax(Softmax kind, const Array& in, const Array& out) {
  with_floating(in.dtype(), [&]<class T>() {
    const T* from = in.host_data<T>();
    T* to = out.host_data<T>();
    parallel_for(in.size(0), 100.0 + in.size(1), [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        softmax_row(kind, from + row * in.size(1), in.size(1), to + row * out.size(1));
      }
    });
  });
}

}  // namespace ferry::cpu
