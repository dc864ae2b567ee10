#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/ops/create.h>

namespace ferry {

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return Tensor(kernel::full(shape, value, options.dtype, options.device));
}

Tensor arange(Index start, Index stop, Index step, Device device) {
  if (step == 0) fail("arange: the step must not be 0");
  Index span = 0;
  if (__builtin_sub_overflow(stop, start, &span)) fail("arange: the range is too long");
  const Index count =
      std::max<Index>(0, span / step + (span % step != 0 && (span < 0) == (step < 0)));
  const Array values = Array::empty({count}, DType::int64, Device::cpu());
  auto* data = values.host_data<Index>();
  for (Index i = 0; i < count; ++i) data[i] = start + i * step;
  return Tensor(kernel::transfer(values, device));
}

Tensor eye(Index size, const TensorOptions& options) {
  const Array matrix = kernel::full({size, size}, 0, options.dtype, options.device);
  kernel::copy_into(matrix.view({size * size}).narrow(0, 0, size, size + 1), 1);
  matrix.storage().mark_changed();
  return Tensor(matrix);
}

Tensor from_memory(const void* data, Index count, const Shape& shape,
                   const TensorOptions& options) {
  if (checked_count(shape) != count) {
    fail("tensor: ", count, " values do not fill the shape ", shape);
  }
  return Tensor(kernel::upload(data, shape, options.dtype, options.device));
}

void ragged_literal(const Shape& first, const Shape& other) {
  fail("tensor: rows must have one shape, but there are ", first, " and ", other);
}

}  // namespace ferry
