// The tensors of a nest by name, and saving and loading them.
#pragma once

#include <ferry/core/safetensors.h>
#include <ferry/core/traverse.h>

namespace ferry {

/// The parts of a nest that a file can hold.
class StateSlots {
 public:
  template <class Nest>
  explicit StateSlots(Nest& nest) {
    traverse(nest,
             [&]<class T>(T& part, const Path& path) -> void
               requires nest::AnyTensor<T> || std::same_as<std::remove_const_t<T>, Counter>
             { add(path.dotted(), part); });
  }

  std::vector<NamedTensor> values() const;
  void fill_from(const Archive& archive, bool strict) const;

 private:
  struct Slot {
    std::string name;
    Tensor value;
    Tensor* handle = nullptr;  ///< for a tensor that loading replaces rather than overwrites
    Counter* counter = nullptr;
  };

  void add(std::string name, const Tensor& tensor);
  void add(std::string name, Tensor& tensor);
  void add(std::string name, const Parameter& parameter);
  void add(std::string name, Parameter& parameter) {
    add(std::move(name), std::as_const(parameter));
  }
  void add(std::string name, const Counter& counter);
  void add(std::string name, Counter& counter);

  std::vector<Slot> slots_;
};

/// Every parameter, buffer and counter, named as in PyTorch's `state_dict`. A tied parameter
/// appears under each of its names.
template <class Nest>
std::vector<NamedTensor> state_dict(const Nest& nest) {
  return StateSlots(nest).values();
}

template <class Nest>
void save(const std::filesystem::path& path, const Nest& nest, const Metadata& metadata = {}) {
  write_safetensors(path, {state_dict(nest), metadata});
}

struct LoadOptions {
  bool strict = true;  ///< refuse names that only the file or only the nest has
};

/// Fills the nest, whose parameters keep their identity, device and dtype. An undefined Tensor
/// takes whatever the archive has under its name. On any error the nest is unchanged.
template <class Nest>
void load(const Archive& archive, Nest&& nest, const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<std::remove_reference_t<Nest>>, "cannot load into a const object");
  StateSlots(nest).fill_from(archive, options.strict);
}

/// The same from a file, whose metadata is returned: `load(path, std::tie(model, adam))`.
template <class Nest>
Metadata load(const std::filesystem::path& path, Nest&& nest, const LoadOptions& options = {}) {
  Archive archive = read_safetensors(path);
  load(archive, nest, options);
  return std::move(archive.metadata);
}

}  // namespace ferry
