#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/state.h>

#include <unordered_map>

namespace ferry {
namespace {

/// `stored`, checked against `current` and made ready to take its place.
Array replacement(const Archive& archive, const std::string& name, const Tensor& stored,
                  const Tensor& current) {
  if (!current.defined()) return kernel::copy(stored.array());
  if (stored.shape() != current.shape()) {
    fail("load: '", name, "' has shape ", stored.shape(), " in ", archive.origin,
         " but should have ", current.shape());
  }
  if (is_floating(stored.dtype()) != is_floating(current.dtype())) {
    fail("load: '", name, "' is ", stored.dtype(), " in ", archive.origin, " but should be ",
         current.dtype());
  }
  const Array ready =
      kernel::transfer(kernel::cast(stored.array(), current.dtype()), current.device());
  // The archive may be made of live tensors, which must neither change with these nor change them.
  const bool shared = &ready.storage() == &stored.array().storage();
  return shared && (!current.is_leaf() || stored.is_leaf()) ? kernel::copy(ready) : ready;
}

/// A nest that was saved as part of a larger one has a prefix on all its names.
std::string near_miss(const Archive& archive, const std::string& name) {
  const auto found = std::ranges::find_if(archive.tensors, [&](const NamedTensor& stored) {
    return stored.name.ends_with('.' + name) || name.ends_with('.' + stored.name);
  });
  return found == archive.tensors.end() ? "" : ", but it has '" + found->name + "'";
}

bool same_values(const Tensor& a, const Tensor& b) {
  return a.identity() == b.identity() || a.to_vector<double>() == b.to_vector<double>();
}

}  // namespace

void StateSlots::add(std::string name, const Tensor& tensor) {
  slots_.push_back({std::move(name), tensor});
}

void StateSlots::add(std::string name, Tensor& tensor) {
  slots_.push_back({std::move(name), tensor, tensor.is_leaf() ? nullptr : &tensor});
}

void StateSlots::add(std::string name, const Parameter& parameter) {
  if (parameter.defined()) slots_.push_back({std::move(name), parameter});
}

void StateSlots::add(std::string name, const Counter& counter) {
  add(std::move(name), Tensor(kernel::full({}, counter.value, DType::int64, Device::cpu())));
}

void StateSlots::add(std::string name, Counter& counter) {
  add(std::move(name), std::as_const(counter));
  slots_.back().counter = &counter;
}

std::vector<NamedTensor> StateSlots::values() const {
  std::vector<NamedTensor> named;
  for (const Slot& slot : slots_) {
    if (slot.value.defined()) named.push_back({slot.name, slot.value});
  }
  return named;
}

void StateSlots::fill_from(const Archive& archive, bool strict) const {
  std::map<std::string_view, const Tensor*> unused;
  for (const auto& [name, tensor] : archive.tensors) unused[name] = &tensor;

  std::vector<std::pair<const Slot*, Tensor>> plan;
  std::unordered_map<const void*, NamedTensor> filled;
  std::vector<const Slot*> missing;
  for (const Slot& slot : slots_) {
    const auto found = unused.extract(slot.name);
    if (!found) {
      // An optional tensor, such as carried state, that was undefined when saved stays as it is.
      if (strict && slot.value.defined()) missing.push_back(&slot);
      continue;
    }
    const Tensor& stored = *found.mapped();
    if (slot.value.is_leaf()) {
      const auto [first, is_new] =
          filled.emplace(slot.value.identity(), NamedTensor{slot.name, stored});
      if (!is_new && !same_values(first->second.tensor, stored)) {
        fail("load: '", slot.name, "' is tied to '", first->second.name,
             "', but the two differ in ", archive.origin);
      }
      if (!is_new) continue;
    }
    plan.emplace_back(&slot, Tensor(replacement(archive, slot.name, stored, slot.value)));
  }
  for (const Slot* slot : missing) {
    // Any one name of a tied weight will do.
    if (filled.contains(slot->value.identity())) continue;
    fail("load: ", archive.origin, " has no '", slot->name, "'", near_miss(archive, slot->name));
  }
  if (strict && !unused.empty()) {
    fail("load: there is no place for '", unused.begin()->first, "' from ", archive.origin);
  }

  for (const auto& [slot, value] : plan) {
    if (slot->counter) {
      slot->counter->value = value.item<Index>();
    } else if (slot->handle) {
      *slot->handle = value;
    } else {
      slot->value.assign(value);
    }
  }
}

}  // namespace ferry
