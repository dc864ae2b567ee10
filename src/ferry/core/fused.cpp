// The optional entries, composed from those that every back end has. The recurrent ones are in
// scan.cpp.
#include <ferry/core/error.h>
#include <ferry/core/kernels.h>

namespace ferry {

using kernel::map_into;

void Backend::map_many(std::span<const Map> calls) {
  for (const Map& call : calls) map(call);
}

void Backend::run_tasks(Index count, double /*cycles*/, const std::function<void(Index)>& task) {
  for (Index i = 0; i < count; ++i) task(i);
}

void Backend::sum_of_squares(std::span<const Array> arrays, const Array& out) {
  const Array sums = out.empty_like({1, std::ssize(arrays), 1});
  for (Index i = 0; i < std::ssize(arrays); ++i) {
    const Array sum = kernel::reduce(Reduction::sum_of_squares, arrays[i], 0, arrays[i].rank());
    kernel::copy_into(sums.narrow(1, i, 1), sum.view({}));
  }
  reduce(Reduction::sum, sums, out.view({1, 1, 1}));
}

void Backend::attend(const Attend& call) {
  const Array scores = kernel::matmul(call.queries, call.keys.transposed());
  if (call.padding.defined()) {
    map_into<formula::Where>({&scores}, call.padding.unsqueeze(1), -INFINITY, scores);
  }
  softmax(Softmax::probabilities, kernel::as_rows(scores), kernel::as_rows(call.weights));
  kernel::gemm({call.weights, call.values, call.context});
}

void Backend::attend_backward(const Attend& call, const AttendGradients& gradients) {
  const Array& d = gradients.scores;
  kernel::gemm({gradients.context, call.values.transposed(), d});
  if (gradients.weights.defined()) map_into<formula::Add>({&d}, d, gradients.weights);
  const Array sums =
      kernel::reduce(Reduction::sum, kernel::map<formula::Multiply>(d, call.weights), 2, 3);
  map_into<formula::SoftmaxGradient>({&d}, d, call.weights, sums);
  kernel::gemm({d, call.keys, gradients.queries});
}

void Backend::normalize(const Normalization& call) {
  const auto& [input, weight, bias, eps, output, mean, scale] = call;
  map_into<formula::Divide>({&mean}, kernel::reduce(Reduction::sum, input, 1, 2), input.size(1));
  map_into<formula::Subtract>({&output}, input, mean);
  map_into<formula::Divide>({&scale}, kernel::reduce(Reduction::sum_of_squares, output, 1, 2),
                            input.size(1));
  map_into<formula::Add>({&scale}, scale, eps);
  map_into<formula::Rsqrt>({&scale}, scale);
  map_into<formula::Normalize>({&output}, output, scale, weight.defined() ? Operand(weight) : 1,
                               bias.defined() ? Operand(bias) : 0);
}

void Backend::surprisal(const Surprisal& call, const Array& out) {
  softmax(Softmax::log_normalizer, call.logits, call.normalizer);
  map_into<formula::Subtract>({&out}, call.normalizer, kernel::gather(call.logits, 1, call.ids));
}

void Backend::surprisal_backward(const Surprisal& call, const Array& dy, const Array& dlogits) {
  map_into<formula::ScaledSoftmax>({&dlogits}, call.logits, call.normalizer, dy);
  kernel::scatter_add(dlogits, 1, call.ids, kernel::map<formula::Multiply>(dy, -1));
}

void Backend::stack_forward(Stack& /*stack*/) { fail(name(), " has no recurrent library"); }

void Backend::stack_backward(const Stack& /*stack*/, StackGradients& /*gradients*/) {
  fail(name(), " has no recurrent library");
}

void Backend::lone_step(const LoneStep& /*step*/) { fail(name(), " takes no lone steps"); }

}  // namespace ferry
