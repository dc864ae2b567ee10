// Kernel bodies for one thread per item: each is plain data with an `operator()(item)`, and items
// are independent.
#pragma once

#include <ferry/backends/map_plan.h>
#include <ferry/backends/rules.h>

namespace ferry::element {

/// The place of an item in a stream. The last axis needs no division, and most plans have only it.
FERRY_PORTABLE Index offset_of(const MapPlan& plan, const MapPlan::Stream& stream, Index item) {
  Index offset = 0;
  for (int axis = 0; axis + 1 < plan.rank; item /= plan.sizes[axis++]) {
    offset += item % plan.sizes[axis] * stream.strides[axis];
  }
  return offset + item * stream.strides[plan.rank - 1];
}

// Any operand at all. They are calls, so that hundreds of kernels do not each hold a dozen copies.

template <class T>
FERRY_PORTABLE_CALL T load_any(const MapPlan& plan, const MapPlan::Stream& stream, Index item) {
  const Index offset = offset_of(plan, stream, item);
  return with_element(stream.dtype, [&]<class Stored>() {
    return static_cast<T>(reinterpret_cast<const Stored*>(stream.data)[offset]);
  });
}

template <class T>
FERRY_PORTABLE_CALL void store_any(const MapPlan& plan, const MapPlan::Stream& stream, Index item,
                                   T value) {
  const Index offset = offset_of(plan, stream, item);
  with_element(stream.dtype, [&]<class Stored>() {
    reinterpret_cast<Stored*>(stream.data)[offset] = static_cast<Stored>(value);
  });
}

/// One item per element.
template <class F, class T>
struct Map {
  MapPlan plan;

  /// Null unless the stream is a plain run of T.
  FERRY_PORTABLE T* direct(const MapPlan::Stream& stream, Index item) const {
    const bool plain = plan.rank == 1 && stream.dtype == dtype_of<T>;
    return plain ? reinterpret_cast<T*>(stream.data) + item * stream.strides[0] : nullptr;
  }

  FERRY_PORTABLE void operator()(Index item) const {
    constexpr int outputs = formula::output_count<F>;
    const auto results = formula::evaluate<F>([&](int i) {
      const MapPlan::Stream& stream = plan.streams[outputs + i];
      if (!stream.data) return stream.constant.as<T>();
      const T* from = direct(stream, item);
      return from ? *from : load_any<T>(plan, stream, item);
    });
    for (int i = 0; i < outputs; ++i) {
      if (T* to = direct(plan.streams[i], item)) {
        *to = results[i];
      } else {
        store_any(plan, plan.streams[i], item, results[i]);
      }
    }
  }
};

/// A matrix or a batch of them, with any strides.
template <class T>
struct Matrices {
  Matrices(const Array& array, T* data)
      : data(data),
        apart(array.rank() == 3 ? array.stride(0) : 0),
        down(array.stride(-2)),
        across(array.stride(-1)) {}

  FERRY_PORTABLE T* at(Index batch, Index row, Index column) const {
    return data + batch * apart + row * down + column * across;
  }

  T* data;
  Index apart, down, across;
};

/// One item per element of c.
template <class T>
struct Product {
  Matrices<T> a, b, c;
  const T* bias;
  Index rows, columns, depth;
  bool accumulate;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index column = item % columns;
    const Index row = item / columns % rows;
    const Index batch = item / columns / rows;
    const T* left = a.at(batch, row, 0);
    const T* right = b.at(batch, 0, column);
    T sum = 0;
    for (Index k = 0; k < depth; ++k) sum += left[k * a.across] * right[k * b.down];
    T* out = c.at(batch, row, column);
    *out = sum + (accumulate ? *out : bias ? bias[column] : 0);
  }
};

/// Where the line of one item starts in [outer, n, inner]. Its elements are `inner` apart.
FERRY_PORTABLE Index line_start(Index item, Index n, Index inner) {
  return item / inner * n * inner + item % inner;
}

/// Long float32 sums would lose digits one element at a time.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// Rows of n, each cut into `count` pieces, which are numbered through all rows.
struct Pieces {
  Pieces() = default;
  Pieces(Index n, Index longest) : n(n), longest(longest), count((n + longest - 1) / longest) {}

  FERRY_PORTABLE Index start(Index piece) const {
    return piece / count * n + piece % count * longest;
  }
  FERRY_PORTABLE Index size(Index piece) const {
    const Index left = n - piece % count * longest;
    return left < longest ? left : longest;
  }

  Index n, longest, count;
};

/// [outer, n, inner] to [outer, pieces, inner]. One item per output.
template <class T, Reduction Kind>
struct ReduceColumns {
  const T* in;
  T* out;
  Pieces pieces;
  Index inner;

  FERRY_PORTABLE void operator()(Index item) const {
    const T* line = in + pieces.start(item / inner) * inner + item % inner;
    T total = Reducer<Kind>::template start<T>();
    for (Index j = 0, size = pieces.size(item / inner); j < size; ++j) {
      total = Reducer<Kind>::next(total, line[j * inner]);
    }
    out[item] = total;
  }
};

/// One item per line.
template <class T>
struct PrefixSum {
  const T* in;
  T* out;
  Index n, inner;

  FERRY_PORTABLE void operator()(Index item) const { side_by_side<1>(item); }

  /// A CPU takes several items at once, since each is a chain of dependent sums.
  template <int Count>
  FERRY_PORTABLE void side_by_side(Index first) const {
    Wide<T> totals[Count] = {};
    Index starts[Count];
    for (int i = 0; i < Count; ++i) starts[i] = line_start(first + i, n, inner);
    for (Index j = 0; j < n; ++j) {
      for (int i = 0; i < Count; ++i) {
        totals[i] += in[starts[i] + j * inner];
        out[starts[i] + j * inner] = static_cast<T>(totals[i]);
      }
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

/// One item per element.
template <class T>
struct Uniform {
  std::uint64_t key;
  T* out;

  FERRY_PORTABLE void operator()(Index item) const { out[item] = uniform_at<T>(key, item); }
};

}  // namespace ferry::element
