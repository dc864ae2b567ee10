#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/transcendental.h>
#include <ferry/backends/launched/elements.h>

namespace ferry::cpu {
namespace {

// Long axes are reduced in pieces of a fixed length. That keeps float32 sums accurate, and the same
// for any number of threads.
constexpr Index run_piece = 8192;
constexpr Index column_piece = 128;
constexpr Index columns_at_once = 2048;

template <class T, Reduction Kind>
T across_lanes(Packet<T> packet) {
  if constexpr (Kind == Reduction::sum && std::floating_point<T>) {
    return simd::predux(packet.raw);
  } else if constexpr (std::floating_point<T>) {
    const T zero_or_nan =
        simd::predux(select(packet == packet, 0, packet).raw);  // NOLINT(misc-redundant-expression)
    const T best =
        Kind == Reduction::max ? simd::predux_max(packet.raw) : simd::predux_min(packet.raw);
    return zero_or_nan == 0 ? best : zero_or_nan;
  } else {
    T total = Reducer<Kind>::template start<T>();
    for (const T lane : packet.to_array()) total = Reducer<Kind>::next(total, lane);
    return total;
  }
}

/// Folds `next(total, packet)` over a run, in several chains that hide each other's latency, and
/// joins those with `merge`. A `neutral` element leaves a total as it is.
template <class T, class Next, class Merge>
[[gnu::flatten]] Packet<T> fold(const T* x, Index count, T start, T neutral, Next next,
                                Merge merge) {
  Packet<T> totals[]{start, start, start, start};
  constexpr int chains = std::size(totals);
  Index at = 0;
  for (; at + chains * lanes<T> <= count; at += chains * lanes<T>) {
    for (int i = 0; i < chains; ++i) {
      fetch_beyond(x + at + i * lanes<T>);
      totals[i] = next(totals[i], load(x + at + i * lanes<T>));
    }
  }
  Packet<T> rest = start;
  for_packets<T>(count - at, [&](Index i, auto width) {
    fetch_beyond(x + at + i);
    rest = next(rest, load_or(x + at + i, width, neutral));
  });
  const auto [a, b, c, d] = totals;
  return merge(merge(merge(a, c), merge(b, d)), rest);
}

template <class T, Reduction Kind>
T reduce_run(const T* x, Index count) {
  constexpr Reduction rest = Reducer<Kind>::of_partials;
  using V = Packet<T>;
  constexpr T start = Reducer<Kind>::template start<T>();
  return across_lanes<T, rest>(fold(
      x, count, start, start, [](V a, V b) { return Reducer<Kind>::next(a, b); },
      [](V a, V b) { return Reducer<rest>::next(a, b); }));
}

template <class T, Reduction Kind>
[[gnu::flatten]] void reduce_columns(const T* x, Index rows, Index stride, Index columns, T* out) {
  const Packet<T> start = Reducer<Kind>::template start<T>();
  alignas(Packet<T>) T totals[columns_at_once];
  for (Index at = 0; at < columns; at += lanes<T>) store(totals + at, start);
  for (Index row = 0; row < rows; ++row, x += stride) {
    for_packets<T>(columns, [&](Index at, auto width) {
      fetch_beyond(x + at);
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
    if (inner == 1 && pieces == 1) {  // short rows would notice the divisions below
      for (Index row = begin; row < end; ++row) to[row] = reduce_run<T, Kind>(from + row * n, n);
      return;
    }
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

/// `next` is the row that this thread will take after `x`.
template <class T>
[[gnu::flatten]] void softmax_row(Softmax kind, const T* x, const T* next, Index count, T* out) {
  using V = Packet<T>;
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  // A NaN that the maximum misses still reaches the sum.
  const auto higher = [](V a, V b) { return larger(a, b); };
  const T shift =
      formula::softmax_shift(simd::predux_max(fold(x, count, lowest, lowest, higher, higher).raw));

  V sums = 0;
  for_packets<T>(count, [&](Index at, auto width) {
    __builtin_prefetch(next + at, 0, 2);  // while memory would be idle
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

template <class T>
[[gnu::flatten]] void normalize_rows(const Normalization& call, Index begin, Index end) {
  using V = Packet<T>;
  const Index count = call.input.size(1);
  const T* weight = call.weight.defined() ? call.weight.host_data<T>() : nullptr;
  const T* bias = call.bias.defined() ? call.bias.host_data<T>() : nullptr;
  for (Index row = begin; row < end; ++row) {
    const T* x = call.input.host_data<T>() + row * count;
    T* out = call.output.host_data<T>() + row * count;
    const T mean = reduce_run<T, Reduction::sum>(x, count) / count;
    const auto add_square = [mean](V sum, V value) {
      return sum + (value - mean) * (value - mean);
    };
    const T squares = simd::predux(fold<T>(x, count, 0, mean, add_square, std::plus()).raw);
    const T scale = formula::Rsqrt::of(squares / count + static_cast<T>(call.eps));
    for_packets<T>(count, [&](Index at, auto width) {
      const V y = formula::Normalize::of<V>(load(x + at, width) - mean, scale,
                                            weight ? load(weight + at, width) : 1,
                                            bias ? load(bias + at, width) : 0);
      store(out + at, y, width);
    });
    call.mean.host_data<T>()[row] = mean;
    call.scale.host_data<T>()[row] = scale;
  }
}

}  // namespace

void CpuBackend::normalize(const Normalization& call) {
  if (call.input.size(1) > run_piece) return Backend::normalize(call);
  with_floating(call.input.dtype(), [&]<class T>() {
    parallel_for(call.input.size(0), 100 + 0.5 * call.input.size(1),
                 [&](Index begin, Index end) { normalize_rows<T>(call, begin, end); });
  });
}

void CpuBackend::reduce(Reduction kind, const Array& in, const Array& out) {
  with_reduction(in.dtype(), kind,
                 [&]<class T, Reduction Kind>() { reduce_middle<T, Kind>(in, out); });
}

void CpuBackend::prefix_sum(const Array& in, const Array& out) {
  with_number(in.dtype(), [&]<class T>() {
    const element::PrefixSum<T> sum_line{in.host_data<T>(), out.host_data<T>(), in.size(1),
                                         in.size(2)};
    parallel_for(in.size(0) * in.size(2), 3.0 * in.size(1), [&](Index begin, Index end) {
      Index line = begin;
      for (; line + 3 <= end; line += 3) sum_line.template side_by_side<3>(line);
      for (; line < end; ++line) sum_line(line);
    });
  });
}

void CpuBackend::softmax(Softmax kind, const Array& in, const Array& out) {
  with_floating(in.dtype(), [&]<class T>() {
    const T* from = in.host_data<T>();
    T* to = out.host_data<T>();
    parallel_for(in.size(0), 100.0 + in.size(1), [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        const T* next = from + std::min(row + 1, end - 1) * in.size(1);
        softmax_row(kind, from + row * in.size(1), next, in.size(1), to + row * out.size(1));
      }
    });
  });
}

}  // namespace ferry::cpu
