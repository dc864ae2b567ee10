// Differentiable functions of your own, and a check for their gradients.
#pragma once

#include <ferry/core/tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace ferry {

using Tensors = std::vector<Tensor>;

/// Runs `forward(inputs)` without recording it, and gives the result your own gradient.
/// `backward(dy, inputs, output)` returns one gradient per input, undefined where there is none.
Tensor custom_function(
    const Tensors& inputs, const std::function<Tensor(const Tensors&)>& forward,
    std::function<Tensors(const Tensor& dy, const Tensors& inputs, const Tensor& output)> backward);

struct GradientCheckOptions {
  double step = 1e-6;
  double tolerance = 1e-6;  ///< on the difference, relative to 1 + |gradient|
};

struct GradientCheck {
  bool passed = true;
  double worst_error = 0;
  std::string report;  ///< where the worst error is

  explicit operator bool() const { return passed; }
};

/// Compares backward through `function` with central differences, for every element of `leaves`:
/// the float64 parameters or other leaves that it reads. A result of any shape is checked through a
/// fixed random projection, and every call sees the same random stream, so dropout can be checked
/// too. Values and gradients are left as they were.
GradientCheck check_gradients(const std::function<Tensor()>& function, const Tensors& leaves,
                              const GradientCheckOptions& options = {});

}  // namespace ferry
