#pragma once

#include <ferry/core/tensor.h>

#include <functional>
#include <unordered_map>

namespace ferry {

/// Replaces the values of many tensors, all or nothing: every new value is made before the first
/// old one is given up. Dropping it without `commit` changes nothing.
class Migration {
 public:
  /// Gives a value's replacement, or the same array to leave it alone.
  using Convert = std::function<Array(const Array&)>;

  /// Plans to convert `tensor`. A leaf changes under all its handles, with its gradient and its
  /// followers. For any other tensor only this handle changes, and gradients flow back.
  void add(Tensor& tensor, const Convert& convert);

  void commit() noexcept;

 private:
  struct LeafChange {
    std::shared_ptr<Tensor::State> state;
    Array value;
    std::shared_ptr<Tensor::Leaf> leaf;
  };

  void add_leaf(const std::shared_ptr<Tensor::State>& state, const Convert& convert);

  std::unordered_map<const void*, LeafChange> leaves_;
  std::unordered_map<const void*, Tensor> results_;
  std::vector<std::pair<Tensor*, Tensor>> handles_;
};

Migration::Convert onto(Device device);
Migration::Convert floats_as(DType dtype);

/// `value`, which is `source` on another device or in another dtype, with gradients flowing back.
Tensor converted(const Tensor& source, Array value);

}  // namespace ferry
