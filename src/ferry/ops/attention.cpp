#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/attention.h>
#include <ferry/ops/check.h>

namespace ferry {
namespace {

constexpr std::string_view op = "dot_attention";

void check_arguments(const Tensor& queries, const Tensor& keys, const Tensor& values,
                     const Tensor& padding) {
  check_floating(op, "the queries", queries);
  check_alike(op, "the query tensor", queries, "the key tensor", keys);
  check_alike(op, "the query tensor", queries, "the value tensor", values);
  if (queries.rank() != 3 || keys.rank() != 3 || values.rank() != 3 ||
      keys.shape() != queries.shape().with(1, keys.size(1)) ||
      values.shape() != keys.shape().with(2, values.size(2))) {
    fail(op, ": queries ", queries.shape(), ", keys ", keys.shape(), " and values ", values.shape(),
         " must be [batch, steps, k], [batch, source, k] and [batch, source, v]");
  }
  if (queries.size(2) == 0 || values.size(2) == 0) fail(op, ": the widths must be at least 1");
  if (!padding.defined()) return;
  check_same_device(op, "the query tensor", queries, "the padding", padding);
  check_shape(op, "the padding", padding, keys.shape().without(2));
  if (padding.dtype() != DType::boolean)
    fail(op, ": the padding must be bool, not ", padding.dtype());
}

struct AttendBackward {
  enum Input : std::uint8_t { queries_in, keys_in, values_in };
  enum Output : std::uint8_t { context_out, weights_out, output_count };

  void operator()(const Flow& flow) const {
    if (std::ranges::none_of(flow.outputs, &Gradient::defined) || weights->count() == 0) return;
    const Attend call{*queries, *keys, *values, {}, *weights, {}};
    const AttendGradients gradients{
        .context = flow.outputs[context_out].dense_or_zeros(
            call.values, call.queries.shape().with(2, call.values.size(2))),
        .weights = flow.outputs[weights_out].dense(),
        .scores = call.weights.empty_like(call.weights.shape()),
        .queries = call.queries.empty_like(call.queries.shape())};
    call.queries.device().backend().attend_backward(call, gradients);

    if (auto* d = flow.input(queries_in)) *d += gradients.queries;
    if (auto* d = flow.input(keys_in)) d->add_product(gradients.scores.transposed(), call.queries);
    if (auto* d = flow.input(values_in))
      d->add_product(call.weights.transposed(), gradients.context);
  }

  Saved queries, keys, values, weights;
};

}  // namespace

Attended dot_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       const Tensor& padding) {
  check_arguments(queries, keys, values, padding);
  const Array& model = queries.array();
  const Attend call{.queries = kernel::contiguous(model),
                    .keys = kernel::contiguous(keys.array()),
                    .values = kernel::contiguous(values.array()),
                    .padding = padding.defined() ? kernel::contiguous(padding.array()) : Array(),
                    .weights = model.empty_like(model.shape().with(2, keys.size(1))),
                    .context = model.empty_like(model.shape().with(2, values.size(2)))};
  if (call.weights.count() > 0) {
    model.device().backend().attend(call);
  } else {
    kernel::copy_into(call.context, 0);
  }

  std::shared_ptr<autograd::Node<Gradient>> node;
  if (needs_graph(queries, keys, values)) {
    node = autograd::record<Gradient, AttendBackward::output_count>(
        std::array{edge_of(queries), edge_of(keys), edge_of(values)},
        AttendBackward{call.queries, call.keys, call.values, call.weights});
  }
  return {Tensor(call.context, {node, AttendBackward::context_out}),
          Tensor(call.weights, {node, AttendBackward::weights_out})};
}

}  // namespace ferry
