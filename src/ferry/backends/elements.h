// Kernel bodies for a device that runs one thread per item: each is plain data with an
// `operator()(item)`, and items are independent. `sim` runs them in a loop, which tests their index
// arithmetic on any machine.
#pragma once

#include <ferry/backends/map_plan.h>
#include <ferry/backends/rules.h>

namespace ferry::element {

/// One item per element.
template <class F, class T>
struct Map {
  MapPlan plan;

  FERRY_PORTABLE Index offset(const MapPlan::Stream& stream, Index item) const {
    Index result = 0;
    for (int axis = 0; axis < plan.rank; item /= plan.sizes[axis++]) {
      result += item % plan.sizes[axis] * stream.strides[axis];
    }
    return result;
  }

  T load(const MapPlan::Stream& stream, Index item) const {
    if (!stream.data) return stream.constant.as<T>();
    return with_element(stream.dtype, [&]<class Stored>() {
      return static_cast<T>(reinterpret_cast<const Stored*>(stream.data)[offset(stream, item)]);
    });
  }

  void store(const MapPlan::Stream& stream, Index item, T value) const {
    with_element(stream.dtype, [&]<class Stored>() {
      reinterpret_cast<Stored*>(stream.data)[offset(stream, item)] = static_cast<Stored>(value);
    });
  }

  FERRY_PORTABLE void operator()(Index item) const {
    const auto results = formula::evaluate<F>(
        [&](int i) { return load(plan.streams[plan.output_count + i], item); });
    for (std::size_t i = 0; i < results.size(); ++i) store(plan.streams[i], item, results[i]);
  }
};

/// Element (batch, row, column) of a batch of matrices.
template <class T>
struct Matrices {
  T* data;
  Index batch_stride, row_stride, column_stride;

  FERRY_PORTABLE T& operator()(Index batch, Index row, Index column) const {
    return data[batch * batch_stride + row * row_stride + column * column_stride];
  }
};

/// One item per element of c.
template <class T>
struct Gemm {
  Matrices<T> a, b, c;
  const T* bias;
  bool accumulate;
  Index rows, columns, depth;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index column = item % columns;
    const Index row = item / columns % rows;
    const Index batch = item / columns / rows;
    T sum = 0;
    for (Index k = 0; k < depth; ++k) sum += a(batch, row, k) * b(batch, k, column);
    T& out = c(batch, row, column);
    out = sum + (accumulate ? out : bias ? bias[column] : 0);
  }
};

/// Where the line of one item starts in [outer, n, inner]. Its elements are `inner` apart.
FERRY_PORTABLE Index line_start(Index item, Index n, Index inner) {
  return item / inner * n * inner + item % inner;
}

/// Long float32 sums would lose digits one element at a time.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// One item per output.
template <class T, Reduction Kind>
struct Reduce {
  const T* in;
  T* out;
  Index n, inner;

  FERRY_PORTABLE void operator()(Index item) const {
    const T* line = in + line_start(item, n, inner);
    auto total = Reducer<Kind>::template start<Wide<T>>();
    for (Index j = 0; j < n; ++j) total = Reducer<Kind>::next(total, Wide<T>{line[j * inner]});
    out[item] = static_cast<T>(total);
  }
};

/// One item per line.
template <class T>
struct PrefixSum {
  const T* in;
  T* out;
  Index n, inner;

  FERRY_PORTABLE void operator()(Index item) const {
    Wide<T> total = 0;
    for (Index j = 0, at = line_start(item, n, inner); j < n; ++j, at += inner) {
      total += in[at];
      out[at] = static_cast<T>(total);
    }
  }
};

/// One item per output.
template <class T>
struct Gather {
  const T* source;
  IdGrid ids;
  T* out;
  Index n;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index i = item % ids.inner;
    const Index j = item / ids.inner % ids.count;
    const Index o = item / ids.inner / ids.count;
    out[item] = source[(o * n + ids.at(o, j, i)) * ids.inner + i];
  }
};

/// One item per line, so that equal ids add up in a fixed order, with no atomics.
template <class T>
struct ScatterAdd {
  T* target;
  IdGrid ids;
  const T* values;
  Index n;

  FERRY_PORTABLE void operator()(Index item) const {
    T* to = target + line_start(item, n, ids.inner);
    const T* from = values + line_start(item, ids.count, ids.inner);
    for (Index j = 0; j < ids.count; ++j) {
      to[ids.at(item / ids.inner, j, item % ids.inner) * ids.inner] += from[j * ids.inner];
    }
  }
};

/// One item per row.
template <class T>
struct SoftmaxRow {
  Softmax kind;
  const T* in;
  T* out;
  Index n;

  FERRY_PORTABLE void operator()(Index row) const {
    using formula::exp, formula::log;
    const T* x = in + row * n;
    T largest = x[0];
    for (Index j = 1; j < n; ++j) largest = formula::Maximum::of(largest, x[j]);
    const T shift = formula::softmax_shift(largest);
    Wide<T> sum = 0;
    for (Index j = 0; j < n; ++j) sum += exp(x[j] - shift);
    if (kind == Softmax::log_normalizer) {
      out[row] = shift + log(static_cast<T>(sum));
      return;
    }
    const T divisor = formula::softmax_divisor(static_cast<T>(sum));
    for (Index j = 0; j < n; ++j) {
      out[row * n + j] = kind == Softmax::probabilities ? exp(x[j] - shift) / divisor
                                                        : x[j] - shift - log(divisor);
    }
  }
};

/// Puts `value` in its place among the first `size` of a ranked list, pushing the rest down into
/// one more slot.
template <class T>
FERRY_PORTABLE void insert_ranked(T* values, Index* positions, Index size, T value,
                                  Index position) {
  for (; size > 0 && outranks(value, values[size - 1]); --size) {
    values[size] = values[size - 1];
    positions[size] = positions[size - 1];
  }
  values[size] = value;
  positions[size] = position;
}

/// One item per row.
template <class T>
struct TopK {
  const T* in;
  T* values;
  Index* positions;
  Index n, k;

  FERRY_PORTABLE void operator()(Index row) const {
    T* best = values + row * k;
    for (Index j = 0; j < n; ++j) {
      const T value = in[row * n + j];
      if (j < k || outranks(value, best[k - 1])) {
        insert_ranked(best, positions + row * k, j < k ? j : k - 1, value, j);
      }
    }
  }
};

/// One item per element.
template <class T>
struct Uniform {
  std::uint64_t key;
  T* out;

  FERRY_PORTABLE void operator()(Index item) const { out[item] = uniform_at<T>(key, item); }
};

}  // namespace ferry::element
