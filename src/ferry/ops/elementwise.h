// Element-wise ops. Operands broadcast, and are promoted to the later of their dtypes; a plain
// number never widens a tensor of its own kind. Real functions turn integers into float32.
#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// A tensor or a plain number, for the length of one call.
struct Term {
  Term(const Tensor& tensor) : tensor(&tensor), constant(0) {}
  template <std::convertible_to<Scalar> T>
  Term(T constant) : constant(constant) {}

  const Tensor* tensor = nullptr;
  Scalar constant;
};

/// Converts the elements. Gradients flow between floating-point dtypes.
Tensor cast(const Tensor& x, DType dtype);
/// A contiguous copy with memory of its own. Gradients flow back.
Tensor clone(const Tensor& x);

Tensor operator+(const Term& a, const Term& b);
Tensor operator-(const Term& a, const Term& b);
Tensor operator*(const Term& a, const Term& b);
/// True division, for integers too.
Tensor operator/(const Term& a, const Term& b);
Tensor operator-(const Tensor& x);

// For integers, as in Python: the quotient is rounded down, and the remainder has the sign of `b`.
// A zero in `b` is an error, and looking for one in a tensor waits for its device.
Tensor floor_divide(const Term& a, const Term& b);
Tensor operator%(const Term& a, const Term& b);

// These make `a` refer to the result, so other handles keep the old value. A parameter or another
// leaf is changed in place instead; where that would lose a gradient, only under NoGrad.
Tensor& operator+=(Tensor& a, const Term& b);
Tensor& operator-=(Tensor& a, const Term& b);
Tensor& operator*=(Tensor& a, const Term& b);
Tensor& operator/=(Tensor& a, const Term& b);

Tensor pow(const Term& base, const Term& exponent);
Tensor maximum(const Term& a, const Term& b);
Tensor minimum(const Term& a, const Term& b);
Tensor clamp(const Tensor& x, Scalar low, Scalar high);

Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);

Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
Tensor softplus(const Tensor& x);
Tensor silu(const Tensor& x);
/// The exact form, with erf.
Tensor gelu(const Tensor& x);

// Each element's loss, for the functions in <ferry/nn/loss.h>.
Tensor squared_error(const Tensor& x, const Tensor& targets);
Tensor binary_loss(const Tensor& probabilities, const Tensor& targets);
Tensor logistic_loss(const Tensor& logits, const Tensor& targets);

// These give bool tensors.
Tensor operator==(const Term& a, const Term& b);
Tensor operator!=(const Term& a, const Term& b);
Tensor operator<(const Term& a, const Term& b);
Tensor operator<=(const Term& a, const Term& b);
Tensor operator>(const Term& a, const Term& b);
Tensor operator>=(const Term& a, const Term& b);
Tensor isfinite(const Tensor& x);
Tensor isnan(const Tensor& x);

// These take bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);
Tensor where(const Tensor& condition, const Term& yes, const Term& no);
/// `x`, with `value` wherever the mask is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value);

}  // namespace ferry
