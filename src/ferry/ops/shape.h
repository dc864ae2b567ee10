// Ops that rearrange. Most give views of the same memory. Negative axes and positions count from
// the end.
#pragma once

#include <ferry/core/tensor.h>

#include <limits>
#include <vector>

namespace ferry {

/// One size may be -1, for "whatever is left".
Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `first` to `last`, both included.
Tensor flatten(const Tensor& x, int first = 0, int last = -1);
/// Removes an axis of size 1.
Tensor squeeze(const Tensor& x, int axis);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor transpose(const Tensor& x, int a = -2, int b = -1);
Tensor permute(const Tensor& x, const Shape& order);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// `x` itself if its elements lie in row-major order, or else such a copy.
Tensor contiguous(const Tensor& x);
Tensor flip(const Tensor& x, int axis);

/// As Python's x[start:stop:step] along `axis`, with a positive step.
Tensor slice(const Tensor& x, int axis, Index start, Index stop = std::numeric_limits<Index>::max(),
             Index step = 1);
/// One entry along `axis`, which disappears.
Tensor select(const Tensor& x, int axis, Index index);

Tensor cat(const std::vector<Tensor>& parts, int axis = 0);
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);

/// Pieces of the given sizes, which add up to the axis.
std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& sizes, int axis = 0);
/// Pieces of one size; the last may be shorter.
std::vector<Tensor> split(const Tensor& x, Index size, int axis = 0);
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<Index> sizes,
                                 int axis = 0) {
  return split(x, std::vector<Index>(sizes), axis);
}
/// `count` pieces of equal size.
std::vector<Tensor> chunk(const Tensor& x, Index count, int axis = 0);
/// Every entry along `axis`, such as the steps of a sequence.
std::vector<Tensor> unbind(const Tensor& x, int axis = 0);

/// `chunk` for structured bindings: `auto [i, f, g, o] = chunk<4>(gates, 1)`.
template <std::size_t Count>
std::array<Tensor, Count> chunk(const Tensor& x, int axis = 0) {
  std::array<Tensor, Count> pieces;
  std::ranges::move(chunk(x, Count, axis), pieces.begin());
  return pieces;
}

}  // namespace ferry
