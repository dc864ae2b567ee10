// How an op joins the graph.
#pragma once

#include <ferry/core/tensor.h>

#include <tuple>

namespace ferry {

using Flow = autograd::Flow<Gradient>;

/// Whether an op on these inputs must be recorded. Undefined tensors count as constants.
template <class... Inputs>
bool needs_graph(const Inputs&... inputs) {
  return (inputs.requires_grad() || ...) && !NoGrad::active();
}

/// `array`, if the gradient of `input` will be wanted.
inline Saved saved_for(const Tensor& input, const Array& array) {
  return needs_graph(input) ? Saved(array) : Saved();
}

inline Edge edge_of(const Tensor& input) { return input.requires_grad() ? input.origin() : Edge{}; }

/// Makes `value` the result of an op on `inputs`, which are given as `std::tie(a, b)`.
/// Later, `backward(dy, da, db)` adds to each Gradient* that is not null. It should capture arrays
/// as `Saved`, and only those that it needs, since they stay in memory until then.
template <class... Inputs, class Backward>
Tensor record(Array value, const std::tuple<Inputs&...>& inputs, Backward&& backward) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    if (!needs_graph(std::get<I>(inputs)...)) return Tensor(std::move(value));
    auto node =
        autograd::record<Gradient>(std::array{edge_of(std::get<I>(inputs))...},
                                   [backward = std::forward<Backward>(backward)](const Flow& flow) {
                                     if (flow.outputs[0].defined())
                                       backward(flow.outputs[0].value(), flow.input(I)...);
                                   });
    return Tensor(std::move(value), {std::move(node)});
  }(std::index_sequence_for<Inputs...>{});
}

/// The same for any number of inputs: `backward(dy, flow)` finds their gradients at
/// `flow.input(i)`.
template <class Backward>
Tensor record_many(Array value, std::span<const Tensor> inputs, Backward backward) {
  if (NoGrad::active() || std::ranges::none_of(inputs, &Tensor::requires_grad)) {
    return Tensor(std::move(value));
  }
  std::vector<Edge> edges(inputs.size());
  std::ranges::transform(inputs, edges.begin(), edge_of);
  auto node = autograd::record<Gradient>(std::move(edges),
                                         [backward = std::move(backward)](const Flow& flow) {
                                           if (flow.outputs[0].defined())
                                             backward(flow.outputs[0].value(), flow);
                                         });
  return Tensor(std::move(value), {std::move(node)});
}

}  // namespace ferry
