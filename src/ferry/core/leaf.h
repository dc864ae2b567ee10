#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// What a tensor with an identity has beyond its value.
class Tensor::Leaf final : public autograd::Leaf<Gradient> {
 public:
  /// Tensors that go wherever this one goes, such as an optimizer's moments.
  std::vector<std::weak_ptr<State>> followers;

 private:
  // Waiting products refer to arrays that may change once the pass is over. And users may change
  // the gradient in place, so it must not share memory with another leaf's.
  void propagate(const autograd::Flow<Gradient>& /*flow*/) override {
    if (!gradient.defined()) return;
    const Array& sum = gradient.value();
    gradient.buffer(sum, sum.shape());
  }
};

}  // namespace ferry
