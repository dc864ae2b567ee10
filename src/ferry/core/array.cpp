#include <ferry/autograd/block_cache.h>
#include <ferry/core/array.h>
#include <ferry/core/error.h>

#include <utility>

namespace ferry {

Array::Array(const Array& other) = default;
Array& Array::operator=(const Array& other) = default;
Array& Array::operator=(Array&& other) noexcept = default;
Array::~Array() = default;

/// Contiguous.
Array::Array(std::shared_ptr<Storage> storage, Index byte_offset, DType dtype, const Shape& shape)
    : storage_(std::move(storage)),
      byte_offset_(byte_offset),
      count_(1),
      shape_(shape),
      strides_(shape),
      dtype_(dtype) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides_[axis] = count_;
    count_ *= shape[axis];
  }
}

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  return {autograd::make_cached<Storage>(device, checked_count(shape) * size_of(dtype)), 0, dtype,
          shape};
}

Array Array::restrided(const Shape& shape, const Strides& strides, Index skipped) const {
  Array array = *this;
  array.shape_ = shape;
  array.strides_ = strides;
  array.settle(skipped);
  return array;
}

void Array::settle(Index skipped) {
  count_ = 1;
  contiguous_ = true;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != count_) contiguous_ = false;
    count_ *= shape_[axis];
  }
  if (count_ == 0) {
    contiguous_ = true;
  } else {
    byte_offset_ += skipped * static_cast<Index>(size_of(dtype_));
  }
}

Array Array::view(const Shape& shape) const { return {storage_, byte_offset_, dtype_, shape}; }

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
  Array array = *this;
  std::swap(array.shape_[a], array.shape_[b]);
  std::swap(array.strides_[a], array.strides_[b]);
  array.settle(0);
  return array;
}

Array Array::narrow(int axis, Index start, Index length, Index step) const {
  Array array = *this;
  array.shape_[axis] = length;
  if (length > 1) array.strides_[axis] *= step;
  array.settle(start * strides_[axis]);
  return array;
}

Array Array::select(int axis, Index index) const {
  Array array = *this;
  array.shape_.erase(axis);
  array.strides_.erase(axis);
  array.settle(index * strides_[axis]);
  return array;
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
