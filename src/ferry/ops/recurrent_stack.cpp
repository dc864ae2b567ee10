#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/random.h>
#include <ferry/ops/recurrent.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

Array dense(const Tensor& x) { return x.defined() ? kernel::contiguous(x.array()) : Array(); }

class StackBackward {
 public:
  enum Input : std::uint8_t { rows_in, h_in, c_in, first_weight_in };
  enum Output : std::uint8_t { sequence_out, h_out, c_out, output_count };

  explicit StackBackward(const Stack& stack)
      : stack_(stack), saved_{stack.input, stack.output, stack.initial_h, stack.initial_c} {
    saved_.insert(saved_.end(), stack.weights.begin(), stack.weights.end());
  }

  void operator()(const Flow& flow) {
    if (std::ranges::none_of(flow.outputs, &Gradient::defined)) return;
    for (const Saved& array : saved_) array.check();
    if (stack_.kept.empty()) fail("backward: an earlier pass that failed has used this graph up");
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

/// Some layers as one call to the back end's library.
RecurrentResult by_library(Cell cell, const Tensor& rows, const Packing& packing,
                           std::span<const CellWeights> cells, Index directions,
                           const RecurrentState& initial) {
  std::vector<Edge> edges{edge_of(rows), edge_of(initial.h), edge_of(initial.c)};
  std::vector<Array> weights;
  for (const CellWeights& w : cells) {
    for (const Tensor* weight : {&w.weight_ih, &w.weight_hh, &w.bias_ih, &w.bias_hh}) {
      edges.push_back(edge_of(*weight));
      weights.push_back(dense(*weight));
    }
  }
  Stack stack{.cell = cell,
              .directions = directions,
              .starts = packing.starts(),
              .training = !NoGrad::active() && std::ranges::any_of(edges, &Edge::operator bool),
              .input = dense(rows),
              .weights = std::move(weights),
              .initial_h = dense(initial.h),
              .initial_c = dense(initial.c)};
  rows.device().backend().stack_forward(stack);

  const auto node = stack.training ? autograd::record<Gradient, StackBackward::output_count>(
                                         std::move(edges), StackBackward(stack))
                                   : nullptr;
  return {Tensor(stack.output, {node, StackBackward::sequence_out}),
          {Tensor(stack.final_h, {node, StackBackward::h_out}),
           cell == Cell::lstm ? Tensor(stack.final_c, {node, StackBackward::c_out}) : Tensor()}};
}

/// Applies `change` to the parts that a state has.
RecurrentState each_part(const RecurrentState& state, const auto& change) {
  return {state.h.defined() ? change(state.h) : Tensor(),
          state.c.defined() ? change(state.c) : Tensor()};
}

void check_arguments(Cell cell, const Tensor& rows, const Packing& packing,
                     std::span<const CellWeights> cells, Index directions,
                     const RecurrentState& initial) {
  if (cells.empty() || std::ssize(cells) % directions != 0) {
    fail("recurrent: ", cells.size(), " cells do not make layers of ", directions, " directions");
  }
  const Index hidden = cells.front().weight_hh.size(-1);
  for (Index i = 0; i < std::ssize(cells); ++i) {
    check_cell(cell, rows, cells[i], i < directions ? rows.size(-1) : directions * hidden, hidden);
  }
  check_batch(cell, rows, packing, initial, {std::ssize(cells), packing.batch(), hidden});
}

}  // namespace

RecurrentResult recurrent_stack(Cell cell, Tensor rows, const Packing& packing,
                                std::span<const CellWeights> cells, const StackOptions& options,
                                const RecurrentState& initial) {
  const Index directions = options.bidirectional ? 2 : 1;
  const Index count = std::ssize(cells);
  check_arguments(cell, rows, packing, cells, directions, initial);
  const bool library = rows.device().backend().takes_stack(packing.starts(), packing.batch());
  // A library's own dropout could neither match other devices nor be resumed.
  const Index at_once = library && options.dropout == 0 ? count : directions;

  std::vector<Tensor> final_h;
  std::vector<Tensor> final_c;
  const auto keep_state = [&](RecurrentResult result) {
    final_h.push_back(std::move(result.state.h));
    if (cell == Cell::lstm) final_c.push_back(std::move(result.state.c));
    return std::move(result.output);
  };
  const auto by_scan = [&](Index i) {
    return keep_state(recurrent(cell, rows, packing, cells[i],
                                each_part(initial, [i](const Tensor& all) { return all[i]; }),
                                i % directions == 1));
  };
  for (Index i = 0; i < count; i += at_once) {
    if (i > 0) rows = dropout(rows, options.dropout);
    if (library) {
      const auto these = [&](const Tensor& all) { return slice(all, 0, i, i + at_once); };
      rows = keep_state(by_library(cell, rows, packing, cells.subspan(i, at_once), directions,
                                   each_part(initial, these)));
    } else {
      rows = directions == 1 ? by_scan(i) : cat({by_scan(i), by_scan(i + 1)}, 1);
    }
  }
  const auto join = library ? cat : stack;
  return {std::move(rows), {join(final_h, 0), final_c.empty() ? Tensor() : join(final_c, 0)}};
}

}  // namespace ferry
