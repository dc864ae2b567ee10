// Losses. Targets and weights are brought to the device of the first argument.
#pragma once

#include <ferry/core/tensor.h>

#include <optional>

namespace ferry {

/// How the losses of single elements are combined. The mean of none is 0, not NaN.
enum class Reduce : std::uint8_t { mean, sum, none };

struct ClassLossOptions {
  std::optional<Index> ignore{};  ///< targets with this id add nothing, and are not counted
  Tensor weight{};                ///< [classes]; the mean then divides by the targets' total weight
  double label_smoothing = 0;     ///< the share of each target that is spread over all classes
  Reduce reduce = Reduce::mean;
};

/// For logits [..., classes] and integer targets [...].
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const ClassLossOptions& options = {});
/// The same, for the result of `log_softmax`.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const ClassLossOptions& options = {});

struct AccuracyOptions {
  std::optional<Index> ignore{};
  Reduce reduce = Reduce::mean;  ///< `sum` gives the number of right answers
};

/// The share of the targets [...] that have the highest of their scores [..., classes]. It has no
/// gradient.
Tensor accuracy(const Tensor& scores, const Tensor& targets, const AccuracyOptions& options = {});

/// The two shapes must be equal: broadcasting them is nearly always a mistake.
Tensor mse_loss(const Tensor& predictions, const Tensor& targets, Reduce reduce = Reduce::mean);

struct BinaryLossOptions {
  Tensor weight{};           ///< scales each element's loss; broadcasts
  Tensor positive_weight{};  ///< scales the positive term; broadcasts
  Reduce reduce = Reduce::mean;
};

/// Logarithms are cut off at -100, as in PyTorch. Prefer the form with logits.
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& targets,
                            const BinaryLossOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                        const BinaryLossOptions& options = {});

}  // namespace ferry
