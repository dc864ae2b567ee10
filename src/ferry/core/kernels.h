// Computing on arrays: these allocate results, put arguments in the form that backend.h promises,
// and call the device's back end. They record no gradients and leave validation to `ops`.
#pragma once

#include <ferry/core/backend.h>
#include <ferry/core/formulas.h>

#include <initializer_list>
#include <utility>

namespace ferry::kernel {

Array upload(const void* data, const Shape& shape, DType dtype, Device device);
/// Writes `array.bytes()` bytes, in row-major order.
void download(const Array& array, void* data);
/// The array itself when it is there already.
Array transfer(const Array& array, Device device);

void run(const Map& call);

/// Writes formula F of the inputs to existing arrays, computing in the first one's dtype.
template <class F, class... Inputs>
void map_into(std::initializer_list<const Array*> outputs, const Inputs&... inputs) {
  static_assert(sizeof...(Inputs) == formula::input_count<F>);
  const std::array<Operand, sizeof...(Inputs)> operands{inputs...};
  run({formula::All::position_of<F>(), (*outputs.begin())->dtype(), outputs, operands});
}

/// Formula F of the inputs, with the first one's shape and dtype.
template <class F, class... Inputs>
Array map(const Array& first, const Inputs&... rest) {
  Array result = first.empty_like(first.shape());
  map_into<F>({&result}, first, rest...);
  return result;
}

/// Broadcasts and converts as needed.
void copy_into(const Array& target, const Operand& source);
Array full(const Shape& shape, Scalar value, DType dtype, Device device);
inline Array zeros_like(const Array& model, const Shape& shape) {
  return full(shape, 0, model.dtype(), model.device());
}
/// Always new, contiguous memory.
Array copy(const Array& array);

// These give back a view of their argument when that will do.
Array cast(const Array& array, DType dtype);
Array contiguous(const Array& array);
Array reshape(const Array& array, const Shape& shape);
/// With all axes but the last merged into one.
Array as_rows(const Array& array);

/// What holds for the elements of them all, if anything is known.
std::optional<IdRange> joint_id_range(std::span<const Array> parts);
Array cat(std::span<const Array> parts, int axis);

/// Takes any strides in a and b.
void gemm(const Gemm& call);
Array matmul(const Array& a, const Array& b, const Array* bias = nullptr);

/// Over the axes [first, last), which stay in the shape with size 1.
Array reduce(Reduction kind, const Array& array, int first, int last);
/// Over the axes that broadcasting `shape` to the array's would stretch.
Array reduce_to(Reduction kind, const Array& array, const Shape& shape);
inline Array sum_to(const Array& array, const Shape& shape) {
  return reduce_to(Reduction::sum, array, shape);
}
Array prefix_sum(const Array& array, int axis);

/// `ids` has the result's shape, which is the source's but for `axis`. It may be a broadcast view.
Array gather(const Array& source, int axis, const Array& ids);
/// The rows of a matrix that ids of any shape name, one after another in an array of `shape`.
Array take_rows(const Array& matrix, const Array& ids, const Shape& shape);
/// The reverse of `gather`, into a contiguous target.
void scatter_add(const Array& target, int axis, const Array& ids, const Array& values);

// Along the last axis.
Array softmax(Softmax kind, const Array& array);
/// The values, and their positions.
std::pair<Array, Array> top_k(const Array& array, Index k);

Array uniform(std::uint64_t key, const Shape& shape, DType dtype, Device device);

}  // namespace ferry::kernel
