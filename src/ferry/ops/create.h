#pragma once

#include <ferry/core/tensor.h>

#include <initializer_list>
#include <ranges>
#include <span>
#include <vector>

namespace ferry {

struct TensorOptions {
  DType dtype = DType::float32;
  Device device = Device::cpu();
};

/// The dtype and device of `model`: `zeros({3}, like(x))`.
inline TensorOptions like(const Tensor& model) { return {model.dtype(), model.device()}; }

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
inline Tensor zeros(const Shape& shape, const TensorOptions& options = {}) {
  return full(shape, 0, options);
}
inline Tensor ones(const Shape& shape, const TensorOptions& options = {}) {
  return full(shape, 1, options);
}
inline Tensor zeros_like(const Tensor& model) { return zeros(model.shape(), like(model)); }
inline Tensor ones_like(const Tensor& model) { return ones(model.shape(), like(model)); }

/// The int64 values start, start + step, ..., up to but not including `stop`.
Tensor arange(Index start, Index stop, Index step = 1, Device device = Device::cpu());
inline Tensor arange(Index stop, Device device = Device::cpu()) {
  return arange(0, stop, 1, device);
}
Tensor eye(Index size, const TensorOptions& options = {});

/// Copies `count` row-major elements of the given dtype from the host.
Tensor from_memory(const void* data, Index count, const Shape& shape, const TensorOptions& options);

/// What stands for `T` in a vector, since std::vector<bool> has no contiguous memory.
template <Element T>
using VectorElement = std::conditional_t<std::same_as<T, bool>, char, T>;

/// Copies row-major values from a range of numbers, as `T` if that is given. Otherwise they keep
/// their type, or become int64 if they are integers or enums that no dtype holds.
template <class T = void, std::ranges::sized_range Values>
Tensor tensor(const Values& values, const Shape& shape, Device device = Device::cpu()) {
  using Given = std::ranges::range_value_t<Values>;
  static_assert(
      Element<Given> || PlainEnum<Given> || (std::integral<Given> && !std::same_as<Given, char>),
      "a tensor is made of numbers; pad_sequences takes ranges of them, stack takes "
      "tensors, and a Vocabulary numbers text");
  using Held =
      std::conditional_t<std::is_void_v<T>, std::conditional_t<Element<Given>, Given, Index>, T>;
  const TensorOptions options{dtype_of<Held>, device};
  if constexpr (std::same_as<Held, Given> && std::ranges::contiguous_range<const Values>) {
    return from_memory(std::ranges::data(values), std::ranges::ssize(values), shape, options);
  } else {
    std::vector<VectorElement<Held>> held;
    held.reserve(std::ranges::size(values));
    for (const Given value : values) held.push_back(static_cast<Held>(value));
    return from_memory(held.data(), std::ssize(held), shape, options);
  }
}

/// The same, along one axis.
template <class T = void, std::ranges::sized_range Values>
Tensor tensor(const Values& values, Device device = Device::cpu()) {
  return tensor<T>(values, Shape{std::ranges::ssize(values)}, device);
}

[[noreturn]] void ragged_literal(const Shape& first, const Shape& other);

/// A number, or braces around literals of one shape.
template <Element T>
struct Literal {
  Literal(T value) : values(1, value) {}
  Literal(std::initializer_list<Literal> rows) {
    for (const Literal& row : rows) {
      if (row.shape != rows.begin()->shape) ragged_literal(rows.begin()->shape, row.shape);
      values.append_range(row.values);
      shape = row.shape;
    }
    shape = shape.with_new(0, std::ssize(rows));
  }

  Shape shape;
  std::vector<VectorElement<T>> values;
};

/// `tensor<std::int64_t>({{1, 2}, {3, 4}})`, or `tensor<float>(2.5)` for no axes at all.
template <Element T>
Tensor tensor(const Literal<T>& literal, Device device = Device::cpu()) {
  return from_memory(literal.values.data(), std::ssize(literal.values), literal.shape,
                     {dtype_of<T>, device});
}

}  // namespace ferry
