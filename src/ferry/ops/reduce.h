// Reductions. Without axes they cover the whole tensor. With `keep`, reduced axes stay, at size 1.
#pragma once

#include <ferry/core/tensor.h>

#include <optional>

namespace ferry {

/// One axis, several in braces, or by default all of them.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : listed_(Shape{axis}) {}
  Axes(std::initializer_list<Index> axes) : listed_(axes) {}

  /// Bit i is set for axis i.
  unsigned resolve(std::string_view op, const Shape& shape) const;

 private:
  std::optional<Shape> listed_;
};

/// Integers and bools add up as int64.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keep = false);
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keep = false);
/// Divides by n - correction; PyTorch's default is 1 too.
Tensor variance(const Tensor& x, const Axes& axes = {}, bool keep = false, int correction = 1);
/// The Euclidean norm. Its gradient at zero is zero.
Tensor norm(const Tensor& x, const Axes& axes = {}, bool keep = false);
/// Equal extremes share the gradient.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keep = false);
Tensor min(const Tensor& x, const Axes& axes = {}, bool keep = false);
Tensor any(const Tensor& x, const Axes& axes = {}, bool keep = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keep = false);

/// Running sums.
Tensor cumsum(const Tensor& x, int axis);

/// Whether the shapes are equal and |a - b| <= absolute + relative |b| everywhere. The two may be
/// on different devices.
bool allclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);

}  // namespace ferry
