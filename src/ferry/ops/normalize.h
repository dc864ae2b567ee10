#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// Gives each row (the last axis) mean 0 and variance 1, then scales and shifts it by the optional
/// `weight` and `bias`.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

}  // namespace ferry
