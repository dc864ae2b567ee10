#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string_view>

namespace ferry {

using Index = std::int64_t;

inline constexpr int max_rank = 6;

/// One number per axis, stored inline.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const Index> sizes) {
    if (sizes.size() > max_rank) too_many_axes();
    rank_ = static_cast<int>(sizes.size());
    for (int axis = 0; axis < rank_; ++axis) sizes_[axis] = sizes[axis];
  }

  int rank() const { return rank_; }
  Index operator[](int axis) const { return sizes_[axis]; }
  Index& operator[](int axis) { return sizes_[axis]; }
  Index back() const { return sizes_[rank_ - 1]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + rank_; }

  /// The product of the sizes of the axes [first, last).
  Index count(int first = 0, int last = max_rank) const {
    Index product = 1;
    for (int axis = first; axis < std::min(last, rank_); ++axis) product *= sizes_[axis];
    return product;
  }

  void push_back(Index size) {
    if (rank_ == max_rank) too_many_axes();
    sizes_[rank_++] = size;
  }

  void erase(int axis) {
    for (--rank_; axis < rank_; ++axis) sizes_[axis] = sizes_[axis + 1];
  }

  [[nodiscard]] Shape with(int axis, Index size) const {
    Shape result = *this;
    result[axis] = size;
    return result;
  }
  [[nodiscard]] Shape with_new(int axis, Index size) const;
  [[nodiscard]] Shape without(int axis) const;

  friend bool operator==(const Shape& a, const Shape& b) {
    bool same = a.rank_ == b.rank_;
    for (int axis = 0; same && axis < a.rank_; ++axis) same = a[axis] == b[axis];
    return same;
  }

 private:
  [[noreturn]] static void too_many_axes();

  std::array<Index, max_rank> sizes_{};
  int rank_ = 0;
};

/// The distance, in elements, between neighbours along each axis.
using Strides = Shape;

std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The number of elements, after checking that no size is negative and that the bytes can be
/// counted.
Index checked_count(const Shape& shape);

[[noreturn]] void no_such_axis(std::string_view op, int axis, const Shape& shape);

/// `axis` as a number in [0, rank); negative ones count from the end.
inline int resolve_axis(std::string_view op, int axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) no_such_axis(op, axis, shape);
  return axis < 0 ? axis + shape.rank() : axis;
}

/// The shape that both broadcast to, by NumPy's rules.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

bool broadcasts_to(const Shape& from, const Shape& to);

}  // namespace ferry
