#include <ferry/core/error.h>
#include <ferry/core/limits.h>
#include <ferry/core/shape.h>

namespace ferry {

void Shape::too_many_axes() { fail("a tensor has at most ", max_rank, " axes"); }

Shape Shape::with_new(int axis, Index size) const {
  Shape result = *this;
  result.push_back(size);
  for (int i = rank_; i > axis; --i) std::swap(result[i], result[i - 1]);
  return result;
}

Shape Shape::without(int axis) const {
  Shape result = *this;
  result.erase(axis);
  return result;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int axis = 0; axis < shape.rank(); ++axis) out << (axis > 0 ? ", " : "") << shape[axis];
  return out << ']';
}

Index checked_count(const Shape& shape) {
  Index bound = 1;  // leaves out empty axes, so that strides cannot overflow either
  for (const Index size : shape) {
    if (size < 0) fail("the shape ", shape, " has a negative size");
    if (__builtin_mul_overflow(bound, std::max<Index>(size, 1), &bound) ||
        bound > limits::elements) {
      fail("the shape ", shape, " has too many elements");
    }
  }
  return shape.count();
}

void no_such_axis(std::string_view op, int axis, const Shape& shape) {
  fail(op, ": the shape ", shape, " has no axis ", axis);
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const bool a_is_longer = a.rank() >= b.rank();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    Index& size = result[result.rank() - shorter.rank() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) {
      fail(op, ": the shapes ", a, " and ", b,
           " do not broadcast; counted from the last axis, sizes must be equal or 1");
    }
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const int added = to.rank() - from.rank();
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < from.rank(); ++axis) {
    fits = from[axis] == 1 || from[axis] == to[added + axis];
  }
  return fits;
}

}  // namespace ferry
