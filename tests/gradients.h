// The float64 gradient check that every op and layer must pass.
#pragma once

#include "inputs.h"

namespace ferry::test {

/// Checks `function` with each form that a gradient can arrive in: dense, permuted, broadcast, and
/// on top of one that is there already.
inline Verdict has_right_gradients(const std::function<Tensor()>& function, const Tensors& leaves) {
  const auto permuted = [&] {
    const Tensor y = function();
    return y.rank() < 2 ? y : transpose(y, 0, -1);
  };
  const auto broadcast = [&] {
    const Tensor y = function();
    return y.rank() < 1 ? y : sum(y, -1);
  };
  const auto twice = [&] { return function() - 3 * function(); };
  for (const auto& form :
       std::initializer_list<std::function<Tensor()>>{function, permuted, broadcast, twice}) {
    if (const GradientCheck check = check_gradients(form, leaves); !check) return {check.report};
  }
  return {};
}

/// A float64 leaf of random values, in a dense or a strided layout.
inline Tensor variable(const Shape& shape, Device device, double low = -2, double high = 2) {
  return Sample(shape, {DType::float64, device}, low, high).tensor.set_requires_grad();
}

}  // namespace ferry::test
