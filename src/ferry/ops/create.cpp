#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/ops/create.h>

namespace ferry {
namespace {

constexpr Index row_length = 2048;

Array progression(Index start, Index step, Index count, Device device) {
  const Array values = Array::empty({count}, DType::int64, Device::cpu());
  auto* data = values.host_data<Index>();
  for (Index i = 0; i < count; ++i) data[i] = start + i * step;
  return kernel::transfer(values, device);
}

}  // namespace

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return Tensor(kernel::full(shape, value, options.dtype, options.device));
}

Tensor arange(Index start, Index stop, Index step, Device device) {
  if (step == 0) fail("arange: the step must not be 0");
  Index span = 0;
  if (__builtin_sub_overflow(stop, start, &span)) fail("arange: the range is too long");
  const Index count =
      std::max<Index>(0, span / step + (span % step != 0 && (span < 0) == (step < 0)));
  if (count <= row_length) return Tensor(progression(start, step, count, device));

  // A long one is a column plus a row, which the device adds up on all its cores.
  const Array values = Array::empty({count}, DType::int64, device);
  const Index rows = count / row_length;
  const Array grid = values.narrow(0, 0, rows * row_length).view({rows, row_length});
  kernel::map_into<formula::Add>({&grid},
                                 progression(start, row_length * step, rows, device).unsqueeze(1),
                                 progression(0, step, row_length, device));
  const Index rest = count - grid.count();
  const Index last = start + (count - 1) * step;
  kernel::copy_into(values.narrow(0, count - 1, rest, -1), progression(last, -step, rest, device));
  values.storage().id_range = IdRange{std::min(start, last), std::max(start, last)};
  return Tensor(values);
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
