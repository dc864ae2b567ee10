#pragma once

#include <ferry/core/dtype.h>
#include <ferry/core/storage.h>

namespace ferry {

/// A strided view of memory on one device: data without a gradient. Back ends and backward
/// functions work on arrays. Their methods trust their arguments, which `ops` has checked.
class Array {
 public:
  // GCC would clear a defaulted one with a slow string instruction.
  Array() {}  // NOLINT(modernize-use-equals-default)
  // Inline, these would be much of the library's code.
  Array(const Array& other);
  Array(Array&& other) noexcept = default;
  Array& operator=(const Array& other);
  Array& operator=(Array&& other) noexcept;
  ~Array();

  /// Contiguous, with unspecified contents.
  static Array empty(const Shape& shape, DType dtype, Device device);
  /// The same, with this array's dtype and device.
  Array empty_like(const Shape& shape) const { return empty(shape, dtype_, device()); }

  bool defined() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.rank(); }
  Index size(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  Index stride(int axis) const { return strides_[axis < 0 ? axis + rank() : axis]; }
  Index count() const { return count_; }
  std::size_t bytes() const { return count_ * size_of(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_->device(); }
  bool is_contiguous() const { return contiguous_; }

  /// Whether writing to it is simple and changes nothing that anyone else can see.
  bool is_exclusive() const { return contiguous_ && storage_.use_count() == 1; }

  Storage& storage() const { return *storage_; }
  /// The first element's address on the device.
  std::byte* address() const { return storage_->address() + byte_offset_; }
  /// The same, for the host to use. Throws when the memory is another device's.
  template <class T>
  T* host_data() const {
    if (!storage_->is_on_host()) not_on_host();
    return reinterpret_cast<T*>(address());
  }

  /// The same elements in another shape. The array must be contiguous.
  Array view(const Shape& shape) const;
  Array permute(const Shape& order) const;
  Array transpose(int a, int b) const;
  /// With the last two axes swapped.
  Array transposed() const { return transpose(rank() - 2, rank() - 1); }
  /// `length` elements along `axis`, from `start`, `step` apart.
  Array narrow(int axis, Index start, Index length, Index step = 1) const;
  Array select(int axis, Index index) const;
  Array unsqueeze(int axis) const;
  Array broadcast_to(const Shape& shape) const;
  /// Any view at all, whose first element is `skipped` further on.
  Array restrided(const Shape& shape, const Strides& strides, Index skipped = 0) const;

 private:
  Array(std::shared_ptr<Storage> storage, Index byte_offset, DType dtype, const Shape& shape);

  /// Brings the rest in line with a new shape and strides, whose first element is `skipped` further
  /// on.
  void settle(Index skipped);
  [[noreturn]] void not_on_host() const;

  std::shared_ptr<Storage> storage_;
  Index byte_offset_ = 0;
  Index count_ = 0;
  Shape shape_;
  Strides strides_;
  DType dtype_ = DType::float32;
  bool contiguous_ = true;
};

}  // namespace ferry
