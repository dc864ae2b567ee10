// Gradient clipping for `model.parameters()`. An optimizer's `clip_norm` does the same by norm
// without a pass of its own.
#pragma once

#include <ferry/core/tensor.h>

#include <vector>

namespace ferry::nn {

/// The Euclidean norm of all the gradients together. It waits for each device once.
double grad_norm(const std::vector<Tensor>& parameters);

/// What gradients of that norm are multiplied by to stay within `limit`.
double clip_factor(double norm, double limit);

/// Scales the gradients down to a norm of at most `limit`, and returns the norm before.
double clip_grad_norm(const std::vector<Tensor>& parameters, double limit);

/// Cuts every element of the gradients off at -limit and limit.
void clip_grad_value(const std::vector<Tensor>& parameters, double limit);

}  // namespace ferry::nn
