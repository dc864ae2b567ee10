// What the conformance tests share. They hold every family of kernels, on every device present,
// against plain loops in double.
#pragma once

#include <ferry/core/kernels.h>

#include "inputs.h"

namespace ferry::test {

inline double tolerance_of(DType dtype) { return dtype == DType::float32 ? 3e-6 : 1e-13; }

inline Verdict holds(const Tensor& actual, const Shape& shape, DType dtype, const Values& expected,
                     double slack = 1) {
  if (actual.shape() != shape || actual.dtype() != dtype) {
    return {text_of(actual.dtype(), ' ', actual.shape(), ", expected ", dtype, ' ', shape)};
  }
  return near(actual.to_vector<double>(), expected, slack * tolerance_of(dtype));
}

/// Calls `body` for every device and dtype with random shapes, and then with the given ones, which
/// are large enough to be split among threads.
inline void for_shapes(std::span<const DType> dtypes, int rounds, int least_rank,
                       const std::vector<Shape>& large,
                       const std::function<void(const Shape&, const TensorOptions&)>& body) {
  for_each_device([&](Device device) {
    for (const DType dtype : dtypes) {
      for (int round = 0; round < rounds + std::ssize(large); ++round) {
        const Shape shape = round < rounds ? pick_shape(least_rank) : large[round - rounds];
        INFO(text_of(dtype), " ", shape, " in round ", round);
        body(shape, {dtype, device});
      }
    }
  });
}

/// Calls `line(first, step, i)` for the i-th line of elements along `axis`.
inline void for_lines(const Shape& shape, int axis,
                      const std::function<void(Index, Index, Index)>& line) {
  const Index inner = shape.count(axis + 1);
  for (Index i = 0; i < shape.count(0, axis) * inner; ++i) {
    line(i / inner * shape[axis] * inner + i % inner, inner, i);
  }
}

/// Replaces each line along `axis` with what `rule` makes of it, which has `length` elements.
inline Values by_lines(const Values& values, const Shape& shape, int axis, Index length,
                       const std::function<Values(Values)>& rule) {
  Values result(shape.with(axis, length).count());
  for_lines(shape, axis, [&](Index first, Index step, Index i) {
    Values line(shape[axis]);
    for (Index j = 0; j < shape[axis]; ++j) line[j] = values[first + j * step];
    line = rule(line);
    for (Index j = 0; j < length; ++j) result[(i / step * length + j) * step + i % step] = line[j];
  });
  return result;
}

inline double total(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}
inline double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
inline double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }
inline double logistic(double x) { return 1 / (1 + std::exp(-x)); }

template <class Operation>
double plain(double a, double b) {
  return Operation{}(a, b);
}

inline int pick_axis(const Shape& shape) { return static_cast<int>(pick(0, shape.rank() - 1)); }

/// Random values with a few infinities and NaNs, where the dtype has them.
inline Sample with_specials(const Shape& shape, const TensorOptions& options) {
  Values values = pick_values(shape.count(), options.dtype);
  for (const double special : {inf, -inf, not_a_number}) {
    if (is_floating(options.dtype) && !values.empty() && coin()) {
      values[pick(0, shape.count() - 1)] = special;
    }
  }
  return {values, shape, options};
}

}  // namespace ferry::test
