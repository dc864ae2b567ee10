#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/leaf.h>
#include <ferry/core/migration.h>
#include <ferry/core/record.h>
#include <ferry/core/to.h>

namespace ferry {
namespace {

bool same_memory(const Array& a, const Array& b) { return &a.storage() == &b.storage(); }

}  // namespace

Tensor converted(const Tensor& source, Array value) {
  if (!is_floating(value.dtype())) return Tensor(std::move(value));
  return record(std::move(value), std::tie(source),
                [dtype = source.dtype(), device = source.device()](const Array& dy, Gradient* dx) {
                  *dx += kernel::cast(kernel::transfer(dy, device), dtype);
                });
}

void Migration::add(Tensor& tensor, const Convert& convert) {
  if (!tensor.defined()) return;
  if (tensor.is_leaf()) {
    add_leaf(tensor.state_, convert);
    return;
  }
  Tensor& result = results_[tensor.identity()];
  if (!result.defined()) {
    Array value = convert(tensor.array());
    result = same_memory(value, tensor.array()) ? tensor : converted(tensor, std::move(value));
  }
  handles_.emplace_back(&tensor, result);
}

void Migration::add_leaf(const std::shared_ptr<Tensor::State>& state, const Convert& convert) {
  if (leaves_.contains(state.get())) return;
  Array value = convert(state->value);
  if (same_memory(value, state->value)) return;
  if (state->value.storage().layouts()) value.storage().keep_layouts();

  // A new node, so that graphs which were recorded before the move can tell.
  auto leaf = std::make_shared<Tensor::Leaf>();
  leaf->followers = state->leaf->followers;
  if (state->leaf->gradient.defined()) leaf->gradient += convert(state->leaf->gradient.value());
  leaves_[state.get()] = {state, std::move(value), leaf};
  for (const auto& follower : leaf->followers) {
    if (const auto alive = follower.lock()) add_leaf(alive, convert);
  }
}

void Migration::commit() noexcept {
  for (auto& [identity, change] : leaves_) {
    Tensor::State& state = *change.state;
    state.leaf->expire(
        "a parameter was moved or converted after the forward pass that used it; call backward "
        "first, or run the forward pass again");
    state.leaf->gradient = {};
    state.value = std::move(change.value);
    state.leaf = std::move(change.leaf);
    if (state.origin) state.origin.node = state.leaf;
  }
  for (auto& [handle, result] : handles_) *handle = std::move(result);
}

Migration::Convert onto(Device device) {
  return [device](const Array& value) { return kernel::transfer(value, device); };
}

Migration::Convert floats_as(DType dtype) {
  if (!is_floating(dtype)) fail("set_precision: needs float32 or float64, not ", dtype);
  return [dtype](const Array& value) {
    return is_floating(value.dtype()) ? kernel::cast(value, dtype) : value;
  };
}

Tensor copy_to(Device device, const Tensor& tensor) {
  if (!tensor.defined() || tensor.device() == device) return tensor;
  return converted(tensor, kernel::transfer(tensor.array(), device));
}

}  // namespace ferry
