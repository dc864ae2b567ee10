#include <ferry/core/kernels.h>
#include <ferry/ops/dense.h>
#include <ferry/ops/recurrent_layers.h>

namespace ferry::detail {
namespace {

using enum RecurrentLayers::Input;
using enum RecurrentLayers::Output;

class StackBackward {
 public:
  explicit StackBackward(const Stack& stack)
      : stack_(stack), saved_{stack.input, stack.output, stack.initial_h, stack.initial_c} {
    saved_.append_range(stack.weights);
  }

  void operator()(const Flow& flow) {
    if (std::ranges::none_of(flow.outputs, &Gradient::defined)) return;
    for (const Saved& array : saved_) array.check();
    if (stack_.kept.empty()) fail_as_used_up();
    Stack stack = stack_;
    if (flow.keep_graph) {
      for (Array& array : stack.kept) array = kernel::copy(array);
    } else {
      stack_.kept.clear();
    }

    StackGradients gradients{
        .output = flow.outputs[sequence_out].dense_or_zeros(stack.output, stack.output.shape()),
        .final_h = flow.outputs[h_out].dense(),
        .final_c = flow.outputs[c_out].dense()};
    stack.input.device().backend().stack_backward(stack, gradients);

    if (auto* d = flow.input(rows_in)) *d += gradients.input;
    if (auto* d = flow.input(h_in)) *d += gradients.initial_h;
    if (auto* d = flow.input(c_in)) *d += gradients.initial_c;
    for (std::size_t i = 0; i < gradients.weights.size(); ++i) {
      if (auto* d = flow.input(first_weight_in + i)) *d += gradients.weights[i];
    }
  }

 private:
  Stack stack_;
  std::vector<Saved> saved_;
};

}  // namespace

RecurrentResult by_library(const RecurrentLayers& layers) {
  std::vector<Edge> edges = layers.edges(layers.rows);
  std::vector<Array> weights;
  for (const CellWeights& w : layers.cells) {
    for (const Tensor* weight : {&w.weight_ih, &w.weight_hh, &w.bias_ih, &w.bias_hh})
      weights.push_back(dense(*weight));
  }
  Stack stack{.cell = layers.cell,
              .directions = layers.directions,
              .starts = layers.packing.starts(),
              .training = !edges.empty(),
              .input = dense(layers.rows),
              .weights = std::move(weights),
              .initial_h = dense(layers.initial.h),
              .initial_c = dense(layers.initial.c)};
  layers.rows.device().backend().stack_forward(stack);

  const auto node = stack.training ? autograd::record<Gradient, output_count>(std::move(edges),
                                                                              StackBackward(stack))
                                   : nullptr;
  return layers.result(std::move(stack.output), std::move(stack.final_h), std::move(stack.final_c),
                       node);
}

}  // namespace ferry::detail
