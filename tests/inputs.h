// Seeded random shapes, values and memory layouts.
#pragma once

#include <algorithm>
#include <numeric>

#include "support.h"

namespace ferry::test {

using Values = std::vector<double>;

inline constexpr std::array floating_dtypes{DType::float32, DType::float64};
inline constexpr std::array all_dtypes{DType::boolean, DType::int32, DType::int64, DType::float32,
                                       DType::float64};

/// From `low` to `high`, both included.
inline Index pick(Index low, Index high) {
  return low + static_cast<Index>(default_generator()() % (high - low + 1));
}
inline bool coin() { return pick(0, 1) == 1; }

/// A size near the edge of some vector or tile.
inline Index pick_size() { return pick(0, 7) == 0 ? pick(127, 130) : pick(1, 70); }

/// Small axes and one that may be long. Now and then it is empty.
inline Shape pick_shape(int least_rank = 0) {
  Shape shape;
  for (Index axis = pick(least_rank, 4); axis > 0; --axis) shape.push_back(pick(1, 4));
  if (shape.rank() > 0) shape[pick(0, shape.rank() - 1)] = pick(0, 15) == 0 ? 0 : pick_size();
  return shape;
}

/// A shape that broadcasts to the given one.
inline Shape pick_part(const Shape& whole) {
  Shape shape = whole;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (pick(0, 2) == 0) shape[axis] = 1;
  }
  while (shape.rank() > 0 && pick(0, 3) == 0) shape = shape.without(0);
  return shape;
}

/// What `value` becomes in that dtype.
inline double rounded(double value, DType dtype) {
  return with_element(dtype, [=]<class T>() { return static_cast<double>(static_cast<T>(value)); });
}

/// Values that the dtype holds exactly.
inline Values pick_values(Index count, DType dtype, double low = -4, double high = 4) {
  Values values(count);
  for (double& value : values) {
    const double fraction = static_cast<double>(default_generator()() >> 11) * 0x1p-53;
    value =
        rounded(dtype == DType::boolean ? fraction < 0.5 : low + (high - low) * fraction, dtype);
  }
  return values;
}

/// The offset of each element of `shape`, in row-major order.
inline std::vector<Index> offsets(const Shape& shape, const Strides& strides) {
  std::vector<Index> result(shape.count());
  for (Index i = 0; i < std::ssize(result); ++i) {
    Index rest = i;
    for (int axis = shape.rank() - 1; axis >= 0; rest /= shape[axis--]) {
      result[i] += rest % shape[axis] * strides[axis];
    }
  }
  return result;
}

inline Tensor dense(const Values& values, const Shape& shape, const TensorOptions& options) {
  return with_element(options.dtype, [&]<class T>() {
    const std::vector<VectorElement<T>> stored(values.begin(), values.end());
    return from_memory(stored.data(), std::ssize(stored), shape, options);
  });
}

/// The values as a view into a larger buffer, with shuffled axes, steps and margins. The host
/// places them, so no kernel is trusted.
inline Tensor strided(const Values& values, const Shape& shape, const TensorOptions& options) {
  std::vector<Index> order(shape.rank());
  std::iota(order.begin(), order.end(), 0);
  if (coin()) std::ranges::shuffle(order, default_generator());
  Shape starts = shape, steps = shape, whole = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    starts[axis] = pick(0, 1);
    steps[axis] = pick(0, 3) == 0 ? 2 : 1;
    whole[order[axis]] = starts[axis] + shape[axis] * steps[axis];
  }
  Strides strides = shape;
  Index first = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = whole.count(order[axis] + 1) * steps[axis];
    first += whole.count(order[axis] + 1) * starts[axis];
  }
  Values buffer(whole.count(), is_floating(options.dtype) ? not_a_number : 1);
  const auto places = offsets(shape, strides);
  for (std::size_t i = 0; i < values.size(); ++i) buffer[first + places[i]] = values[i];

  Array view = dense(buffer, whole, options).array().permute(Shape(order));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    view = view.narrow(axis, starts[axis], shape[axis], steps[axis]);
  }
  return Tensor(view);
}

/// A tensor in some layout, and its values for a reference loop.
struct Sample {
  Sample(Values given, const Shape& shape, const TensorOptions& options)
      : values(std::move(given)), tensor((coin() ? dense : strided)(values, shape, options)) {}
  Sample(const Shape& shape, const TensorOptions& options, double low = -4, double high = 4)
      : Sample(pick_values(shape.count(), options.dtype, low, high), shape, options) {}

  Values broadcast_to(const Shape& to) const {
    const Shape& from = tensor.shape();
    Strides strides;
    for (int axis = from.rank() - to.rank(); axis < from.rank(); ++axis) {
      strides.push_back(axis < 0 || from[axis] == 1 ? 0 : from.count(axis + 1));
    }
    Values result;
    for (const Index offset : offsets(to, strides)) result.push_back(values[offset]);
    return result;
  }

  Values values;
  Tensor tensor;
};

}  // namespace ferry::test
