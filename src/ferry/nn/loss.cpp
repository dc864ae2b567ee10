#include <ferry/core/to.h>
#include <ferry/nn/loss.h>
#include <ferry/ops/check.h>
#include <ferry/ops/create.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

namespace ferry {
namespace {

/// `x` with the device and dtype of `model`.
Tensor matched(const Tensor& x, const Tensor& model) {
  return cast(copy_to(model.device(), x), model.dtype());
}

Tensor combined(const Tensor& losses, Reduce reduce) {
  if (reduce == Reduce::none) return losses;
  return reduce == Reduce::mean && losses.count() > 0 ? mean(losses) : sum(losses);
}

Tensor smoothed(const Tensor& target_losses, const Tensor& all_losses, double smoothing) {
  return (1 - smoothing) * target_losses + smoothing * mean(all_losses, -1);
}

/// `target_loss(ids, smoothing)` is each row's loss without class weights, and `all_losses()` the
/// loss for every class.
Tensor class_loss(std::string_view op, const Tensor& scores, const Tensor& given_targets,
                  const ClassLossOptions& options, const auto& target_loss,
                  const auto& all_losses) {
  check_floating(op, "the scores", scores);
  if (scores.rank() == 0 || given_targets.shape() != scores.shape().without(scores.rank() - 1)) {
    fail(op, ": classes are the last axis, so scores of shape ", scores.shape(),
         " do not go with targets of shape ", given_targets.shape());
  }
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1)) {
    fail(op, ": label smoothing must be from 0 to 1, not ", smoothing);
  }
  const Index classes = scores.size(-1);
  const Tensor ids =
      copy_to(scores.device(), checked_classes(op, given_targets, classes, options.ignore));

  Tensor losses = target_loss(ids, options.weight.defined() ? 0 : smoothing);
  Tensor shares;  // what each target counts for in the mean; undefined for all ones
  if (options.weight.defined()) {
    check_shape(op, "the class weights", options.weight, {classes});
    const Tensor class_weights = matched(options.weight, scores);
    shares = reshape(index_select(class_weights, 0, flatten(ids)), ids.shape());
    losses *= shares;
    if (smoothing > 0) losses = smoothed(losses, all_losses() * class_weights, smoothing);
  }
  if (options.ignore) {
    const Tensor counted = copy_to(scores.device(), given_targets != *options.ignore);
    losses = where(counted, losses, 0);
    shares = shares.defined() ? where(counted, shares, 0) : counted;
  }
  if (options.reduce != Reduce::mean || !shares.defined()) return combined(losses, options.reduce);
  const Tensor total = sum(shares);
  return sum(losses) / masked_fill(total, total == 0, 1);
}

Tensor checked_targets(std::string_view op, const Tensor& predictions, const Tensor& targets) {
  check_floating(op, "the predictions", predictions);
  check_shape(op, "the targets", targets, predictions.shape());
  return matched(targets, predictions);
}

Tensor weighted_binary_loss(std::string_view op, Tensor (*loss)(const Tensor&, const Tensor&),
                            const Tensor& predictions, const Tensor& given_targets,
                            const BinaryLossOptions& options) {
  const Tensor targets = checked_targets(op, predictions, given_targets);
  const auto checked = [&](const Tensor& weight) {
    if (!broadcasts_to(weight.shape(), targets.shape())) {
      fail(op, ": the weights ", weight.shape(), " do not broadcast to ", targets.shape());
    }
    return matched(weight, predictions);
  };
  Tensor losses = loss(predictions, targets);
  if (options.positive_weight.defined()) {
    losses += (checked(options.positive_weight) - 1) * targets *
              loss(predictions, ones({}, like(targets)));
  }
  if (options.weight.defined()) losses *= checked(options.weight);
  return combined(losses, options.reduce);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const ClassLossOptions& options) {
  return class_loss(
      "cross_entropy", logits, targets, options,
      [&](const Tensor& ids, double smoothing) { return surprisal(logits, ids, smoothing); },
      [&] { return -log_softmax(logits); });
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const ClassLossOptions& options) {
  return class_loss(
      "nll_loss", log_probabilities, targets, options,
      [&](const Tensor& ids, double smoothing) {
        const Tensor losses = -squeeze(gather(log_probabilities, -1, unsqueeze(ids, -1)), -1);
        return smoothing > 0 ? smoothed(losses, -log_probabilities, smoothing) : losses;
      },
      [&] { return -log_probabilities; });
}

Tensor accuracy(const Tensor& scores, const Tensor& targets, const AccuracyOptions& options) {
  return class_loss(
      "accuracy", scores, targets, {.ignore = options.ignore, .reduce = options.reduce},
      [&](const Tensor& ids, double) { return cast(argmax(scores) == ids, scores.dtype()); },
      [] { return Tensor(); });
}

Tensor mse_loss(const Tensor& predictions, const Tensor& targets, Reduce reduce) {
  return combined(squared_error(predictions, checked_targets("mse_loss", predictions, targets)),
                  reduce);
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& targets,
                            const BinaryLossOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy";
  const Tensor p = probabilities.detach();
  if (p.count() > 0 && ((min(p) < 0) | (max(p) > 1)).item<bool>()) {
    fail(op, ": probabilities must be from 0 to 1; for logits, use ", op, "_with_logits");
  }
  return weighted_binary_loss(op, binary_loss, probabilities, targets, options);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                        const BinaryLossOptions& options) {
  return weighted_binary_loss("binary_cross_entropy_with_logits", logistic_loss, logits, targets,
                              options);
}

}  // namespace ferry
