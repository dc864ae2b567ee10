// The one way to move things between devices. docs/devices.md has the rules.
#pragma once

#include <ferry/core/migration.h>
#include <ferry/core/traverse.h>

namespace ferry {

namespace nest {

template <class... Nests>
void convert_all(const Migration::Convert& convert, Nests&... nests) {
  Migration migration;
  const auto plan = [&]<AnyTensor T>(T& tensor, const Path&) -> void {
    static_assert(!std::is_const_v<T>, "a const tensor cannot be moved in place; use copy_to");
    migration.add(tensor, convert);
  };
  (traverse(nests, plan), ...);
  migration.commit();
}

}  // namespace nest

/// Moves every tensor in the nests to `device`, in place. Parameters keep their identity, and take
/// their gradients and optimizer state along. If memory runs out, nothing has moved.
template <class... Nests>
void to(Device device, Nests&... nests) {
  nest::convert_all(onto(device), nests...);
}

/// The same for a temporary, which is handed back: `auto x = to(device, randn({3}))`.
template <class Nest>
  requires(!std::is_reference_v<Nest>)
[[nodiscard]] Nest to(Device device, Nest&& nest) {
  to(device, nest);
  return std::forward<Nest>(nest);
}

/// Converts the floating-point tensors in the nests to float32 or float64, as `to` moves them.
template <class... Nests>
void set_precision(DType dtype, Nests&... nests) {
  nest::convert_all(floats_as(dtype), nests...);
}

/// The tensor on `device`, with gradients flowing back. The original stays where it is.
[[nodiscard]] Tensor copy_to(Device device, const Tensor& tensor);

namespace nest {

template <class T>
T rebuilt(const T& source, const std::function<Tensor(const Tensor&)>& change);

/// Gives each part of `target` the rebuilt value of the same part of `source`.
template <class Target, class Source>
void rebuild_parts(Target&& target, const Source& source, const auto& change) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    ((std::get<I>(target) = rebuilt(std::get<I>(source), change)), ...);
  }(std::make_index_sequence<std::tuple_size_v<Source>>{});
}

/// A nest like `source` that shares no container with it, with `change` applied to each tensor.
template <class T>
T rebuilt(const T& source, const std::function<Tensor(const Tensor&)>& change) {
  if constexpr (std::same_as<T, Tensor>) {
    return change(source);
  } else if constexpr (std::same_as<T, Parameter>) {
    Parameter same;  // a module among the inputs stays put, and fetches its own inputs
    same.tie(source);
    return same;
  } else if constexpr (Inert<T>) {
    return source;
  } else if constexpr (is_a<T, std::optional>) {
    return source ? T(rebuilt(*source, change)) : T();
  } else if constexpr (Pointer<T>) {
    using Held = std::remove_const_t<typename T::element_type>;
    return source ? T(std::make_unique<Held>(rebuilt<Held>(*source, change))) : T();
  } else if constexpr (is_a<T, std::variant>) {
    return std::visit([&](const auto& held) { return T(rebuilt(held, change)); }, source);
  } else if constexpr (Tuple<T> || (Sequence<T> && requires { std::tuple_size<T>::value; })) {
    return std::apply([&](const auto&... parts) { return T{rebuilt(parts, change)...}; }, source);
  } else if constexpr (Mapping<T>) {
    T result;
    for (const auto& [key, value] : source) result.emplace(key, rebuilt(value, change));
    return result;
  } else if constexpr (Sequence<T>) {
    T result;
    if constexpr (is_a<T, std::vector>) result.reserve(source.size());
    for (const auto& element : source) result.push_back(rebuilt(element, change));
    return result;
  } else {
    // Default construction comes first, since containers claim to be copyable when they are not.
    T result = [&] {
      if constexpr (std::default_initializable<T>) {
        return T{};
      } else {
        return source;
      }
    }();
    rebuild_parts(Members::of(result), Members::of(source), change);
    return result;
  }
}

}  // namespace nest

/// The same for a nest of inputs. This is what calling a module does to its arguments.
template <class Nest>
  requires(!nest::AnyTensor<Nest>)
[[nodiscard]] Nest copy_to(Device device, const Nest& inputs) {
  traverse(inputs, nullptr);  // rejects unknown types with the usual message
  return nest::rebuilt(inputs, [device](const Tensor& tensor) { return copy_to(device, tensor); });
}

/// A nest like this one, with `change` applied to each tensor that is defined.
template <class Nest>
[[nodiscard]] Nest map_tensors(const Nest& values,
                               const std::function<Tensor(const Tensor&)>& change) {
  traverse(values, []<nest::AnyTensor T>(T&, const Path&) -> void {
    static_assert(std::same_as<std::remove_const_t<T>, Tensor>,
                  "a parameter cannot be replaced by a computed tensor; to stop training a "
                  "module, freeze it");
  });
  return nest::rebuilt(values, [&change](const Tensor& x) { return x.defined() ? change(x) : x; });
}

/// The value of a tensor or a parameter, without its history.
[[nodiscard]] inline Tensor detach(const Tensor& tensor) { return tensor.detach(); }

/// The same for a nest, such as state that is carried between steps.
template <class Nest>
  requires(!nest::AnyTensor<Nest>)
[[nodiscard]] Nest detach(const Nest& values) {
  return map_tensors(values, &Tensor::detach);
}

}  // namespace ferry
