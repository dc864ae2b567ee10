#pragma once

#include <ferry/core/safetensors.h>
#include <ferry/core/to.h>

#include <iosfwd>
#include <optional>
#include <unordered_set>

namespace ferry::nn {

/// Whether a layer is training. A layer that behaves differently in evaluation has one as a member.
struct Mode {
  bool training = true;
  FERRY_MEMBERS(training);
};

/// Each parameter of a nest once, under its first name, frozen ones included.
template <class Nest>
std::vector<NamedTensor> named_parameters(const Nest& nest) {
  std::vector<NamedTensor> named;
  std::unordered_set<const void*> seen;
  traverse(nest, [&]<nest::AnyTensor T>(T& tensor, const Path& path) -> void {
    if (tensor.is_leaf() && seen.insert(tensor.identity()).second) {
      named.push_back({path.dotted(), tensor});
    }
  });
  return named;
}

template <class Nest>
std::vector<Tensor> parameters(const Nest& nest) {
  std::vector<Tensor> tensors;
  for (auto& named : named_parameters(nest)) tensors.push_back(std::move(named.tensor));
  return tensors;
}

/// The device of a nest's first parameter, if it has one.
template <class Nest>
std::optional<Device> device_of(const Nest& nest) {
  std::optional<Device> device;
  traverse(nest, [&](const std::same_as<Parameter> auto& parameter, const Path&) -> void {
    if (!device && parameter.defined()) device = parameter.device();
  });
  return device;
}

/// A table of names, shapes and devices, with the total.
void print_parameters(std::ostream& out, const std::vector<NamedTensor>& named);

/// The base of a model or layer, which lists its data with FERRY_MEMBERS and defines `forward`.
template <class Derived>
class Module {
 public:
  /// Calls `forward` with the inputs brought to this module's device. The caller's stay put.
  template <class... Inputs>
  auto operator()(this auto&& base, Inputs&&... inputs) {
    auto& module = base.Module::self();
    const std::optional<Device> device = device_of(module);
    if (!device || (is_on(*device, inputs) && ...)) {
      return module.forward(unchanged(std::forward<Inputs>(inputs))...);
    }
    return module.forward(brought(*device, std::forward<Inputs>(inputs))...);
  }

  /// The same as `ferry::to(device, module)`.
  Derived& to(Device device) {
    ferry::to(device, self());
    return self();
  }
  /// Where its first parameter is; the CPU if it has none.
  Device device() const { return device_of(self()).value_or(Device::cpu()); }

  Derived& train(bool training = true) {
    traverse(self(), [training](std::same_as<Mode> auto& mode, const Path&) -> void {
      mode.training = training;
    });
    return self();
  }
  Derived& eval() { return train(false); }

  std::vector<NamedTensor> named_parameters() const { return nn::named_parameters(self()); }
  std::vector<Tensor> parameters() const { return nn::parameters(self()); }

  /// The number of elements in all its parameters.
  Index parameter_count() const {
    Index count = 0;
    for (const Tensor& parameter : parameters()) count += parameter.count();
    return count;
  }

  /// Stops or resumes the training of all its parameters.
  Derived& freeze(bool frozen = true) {
    for (Tensor& parameter : parameters()) {
      if (is_floating(parameter.dtype())) parameter.set_requires_grad(!frozen);
    }
    return self();
  }

  void clear_grad() const {
    for (const Tensor& parameter : parameters()) parameter.clear_grad();
  }

  friend std::ostream& operator<<(std::ostream& out, const Module& module) {
    print_parameters(out, module.named_parameters());
    return out;
  }

 private:
  Derived& self() { return static_cast<Derived&>(*this); }
  const Derived& self() const { return static_cast<const Derived&>(*this); }

  /// Numbers, lengths and other modules are passed on as they are.
  template <class Input>
  static constexpr bool stays_put =
      nest::Inert<Input> || requires(Input& module) { module.named_parameters(); };

  template <class Input>
  static bool is_on(Device device, const Input& input) {
    bool all_there = true;
    if constexpr (!stays_put<Input>) {
      traverse(input, [&]<nest::AnyTensor T>(T& tensor, const Path&) -> void {
        if (tensor.defined() && tensor.device() != device) all_there = false;
      });
    }
    return all_there;
  }

  template <class Input>
  static decltype(auto) brought(Device device, Input&& input) {
    if constexpr (stays_put<std::remove_cvref_t<Input>>) {
      return std::forward<Input>(input);
    } else {
      return copy_to(device, input);
    }
  }

  template <class Input>
  static decltype(auto) unchanged(Input&& input) {
    if constexpr (stays_put<std::remove_cvref_t<Input>>) {
      return std::forward<Input>(input);
    } else {
      return std::as_const(input);
    }
  }
};

}  // namespace ferry::nn
