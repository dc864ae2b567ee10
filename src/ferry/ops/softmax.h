#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// A row of nothing but -inf, such as a wholly masked one, gives zeros and zero gradients.
Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);
Tensor logsumexp(const Tensor& x, int axis = -1, bool keep = false);

/// -log_softmax(logits)[id] for each row of logits [..., classes], given ids [...]. It never holds
/// the probabilities. `cross_entropy` is built on it. With `smoothing`, that share of the result is
/// the mean over all classes instead.
Tensor surprisal(const Tensor& logits, const Tensor& ids, double smoothing = 0);

}  // namespace ferry
