#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/index.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

namespace ferry {
namespace {

using kernel::map;

Array row_sums(const Array& x) { return kernel::reduce(Reduction::sum, x, x.rank() - 1, x.rank()); }

/// Runs a softmax kernel along `axis`. `gradient(dy, x, y)` sees that axis last.
template <Softmax Kind, class Rule>
Tensor along(std::string_view op, const Tensor& input, int axis, Rule gradient) {
  check_floating(op, "the input", input);
  axis = resolve_axis(op, axis, input.shape());
  const Tensor x = transpose(input, axis, -1);
  const Array y = kernel::softmax(Kind, x.array());
  const Tensor result =
      record(y, std::tie(x),
             [gradient, x = Kind == Softmax::log_normalizer ? Saved(x.array()) : Saved(),
              y = Saved(y)](const Array& dy, Gradient* dx) { *dx += gradient(dy, *x, *y); });
  return transpose(result, axis, -1);
}

// Smoothing adds smoothing * (the id's logit - the mean logit) to a surprisal. Both directions work
// in place, so nothing else of the logits' size is ever held.

void add_smoothing(const Surprisal& call, double smoothing, const Array& y) {
  const Array means = map<formula::Divide>(row_sums(call.logits), call.logits.size(1));
  const Array lead = map<formula::Subtract>(kernel::gather(call.logits, 1, call.ids), means);
  kernel::map_into<formula::Add>({&y}, y, map<formula::Multiply>(lead, smoothing));
}

void add_smoothing_gradient(const Array& ids, double smoothing, const Array& dy, const Array& dx) {
  const Array share = map<formula::Multiply>(dy, smoothing);
  kernel::map_into<formula::Subtract>({&dx}, dx, map<formula::Divide>(share, dx.size(1)));
  kernel::scatter_add(dx, 1, ids, share);
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  return along<Softmax::probabilities>(
      "softmax", x, axis, [](const Array& dy, const Array&, const Array& y) {
        return map<formula::SoftmaxGradient>(dy, y, row_sums(map<formula::Multiply>(dy, y)));
      });
}

Tensor log_softmax(const Tensor& x, int axis) {
  return along<Softmax::log_probabilities>(
      "log_softmax", x, axis, [](const Array& dy, const Array&, const Array& y) {
        return map<formula::LogSoftmaxGradient>(dy, y, row_sums(dy));
      });
}

Tensor logsumexp(const Tensor& x, int axis, bool keep) {
  const Tensor kept = along<Softmax::log_normalizer>(
      "logsumexp", x, axis, [](const Array& dy, const Array& input, const Array& y) {
        return map<formula::ScaledSoftmax>(input, y, dy);
      });
  return keep ? kept : squeeze(kept, axis);
}

Tensor surprisal(const Tensor& logits, const Tensor& ids, double smoothing) {
  check_floating("surprisal", "the logits", logits);
  check_same_device("surprisal", "the logit tensor", logits, "the id tensor", ids);
  const int last = resolve_axis("surprisal", -1, logits.shape());
  check_shape("surprisal", "the ids", ids, logits.shape().without(last));
  check_id_range("surprisal", ids, logits.size(last));
  const Array rows = kernel::as_rows(kernel::contiguous(logits.array()));
  const Shape column{rows.size(0), 1};
  const Surprisal call{rows,
                       kernel::contiguous(kernel::cast(ids.array(), DType::int64)).view(column),
                       rows.empty_like(column)};
  const Array y = rows.empty_like(column);
  if (y.count() > 0) {
    y.device().backend().surprisal(call, y);
    if (smoothing != 0) add_smoothing(call, smoothing, y);
  }
  return record_many(y.view(ids.shape()), {&logits, 1},
                     [smoothing, shape = logits.shape(), rows = Saved(rows), ids = Saved(call.ids),
                      normalizer = call.normalizer](const Array& dy, const Flow& flow) {
                       // Logits are often the largest thing in a step. If nobody else can see them
                       // any more, their gradient takes their place.
                       const bool reuses = rows->is_exclusive() && !flow.keep_graph;
                       const Surprisal kept{*rows, *ids, normalizer};
                       const Array dx = reuses ? kept.logits : dy.empty_like(rows->shape());
                       dx.storage().mark_changed();
                       if (dx.count() > 0) {
                         const Array each = kernel::contiguous(dy).view(ids->shape());
                         dy.device().backend().surprisal_backward(kept, each, dx);
                         if (smoothing != 0) add_smoothing_gradient(*ids, smoothing, each, dx);
                       }
                       *flow.input(0) += dx.view(shape);
                     });
}

}  // namespace ferry
