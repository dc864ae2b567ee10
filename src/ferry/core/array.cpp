#include <ferry/autograd/block_cache.h>
#include <ferry/core/array.h>
#include <ferry/core/error.h>

namespace ferry {
namespace {

Strides row_major(const Shape& shape) {
  Strides strides = shape;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  Array array;
  array.count_ = checked_count(shape);
  array.shape_ = shape;
  array.strides_ = row_major(shape);
  array.dtype_ = dtype;
  array.storage_ = autograd::make_cached<Storage>(device, array.bytes());
  return array;
}

Array Array::restrided(const Shape& shape, const Strides& strides, Index skipped) const {
  Array array = *this;
  array.shape_ = shape;
  array.strides_ = strides;
  array.count_ = 1;
  array.contiguous_ = true;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != array.count_) array.contiguous_ = false;
    array.count_ *= shape[axis];
  }
  if (array.count_ == 0) {
    array.contiguous_ = true;
  } else {
    array.byte_offset_ += skipped * static_cast<Index>(size_of(dtype_));
  }
  return array;
}

Array Array::view(const Shape& shape) const { return restrided(shape, row_major(shape)); }

Array Array::permute(const Shape& order) const {
  Shape shape;
  Strides strides;
  for (const Index axis : order) {
    shape.push_back(shape_[static_cast<int>(axis)]);
    strides.push_back(strides_[static_cast<int>(axis)]);
  }
  return restrided(shape, strides);
}

Array Array::transpose(int a, int b) const {
  return restrided(shape_.with(a, shape_[b]).with(b, shape_[a]),
                   strides_.with(a, strides_[b]).with(b, strides_[a]));
}

Array Array::narrow(int axis, Index start, Index length, Index step) const {
  const Index stride = strides_[axis];
  return restrided(shape_.with(axis, length), strides_.with(axis, stride * (length > 1 ? step : 1)),
                   start * stride);
}

Array Array::select(int axis, Index index) const {
  return restrided(shape_.without(axis), strides_.without(axis), index * strides_[axis]);
}

Array Array::unsqueeze(int axis) const {
  return restrided(shape_.with_new(axis, 1), strides_.with_new(axis, 1));
}

Array Array::broadcast_to(const Shape& shape) const {
  const int added = shape.rank() - rank();
  Strides strides;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool kept = axis >= added && shape_[axis - added] == shape[axis];
    strides.push_back(kept ? strides_[axis - added] : 0);
  }
  return restrided(shape, strides);
}

void Array::not_on_host() const { fail("the host was handed memory that belongs to ", device()); }

}  // namespace ferry
