#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// The matrix product over the last two axes; the axes before them are batches, and broadcast.
/// A vector counts as a row on the left and as a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x [..., inputs] times the transpose of weight [outputs, inputs], plus an optional bias
/// [outputs].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace ferry
