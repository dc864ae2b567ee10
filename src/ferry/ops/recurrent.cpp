#include <ferry/core/backend.h>
#include <ferry/ops/check.h>
#include <ferry/ops/random.h>
#include <ferry/ops/recurrent_layers.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

void check(const Tensor& rows, std::string_view name, const Tensor& x, const Shape& shape) {
  check_alike("recurrent", "the input", rows, name, x);
  check_shape("recurrent", name, x, shape);
}

void check_cell(Cell cell, const Tensor& rows, const CellWeights& weights, Index inputs,
                Index hidden) {
  const Index gates = gate_count(cell) * hidden;
  check(rows, "weight_ih", weights.weight_ih, {gates, inputs});
  check(rows, "weight_hh", weights.weight_hh, {gates, hidden});
  if (weights.bias_ih.defined() || weights.bias_hh.defined()) {
    check(rows, "bias_ih", weights.bias_ih, {gates});
    check(rows, "bias_hh", weights.bias_hh, {gates});
  }
}

void check_batch(Cell cell, const Tensor& rows, const Packing& packing,
                 const RecurrentState& initial, const Shape& state_shape) {
  check_floating("recurrent", "the input", rows);
  check_shape("recurrent", "the input", rows, {packing.starts().back(), rows.size(-1)});
  if (initial.h.defined()) check(rows, "the state h", initial.h, state_shape);
  if (initial.c.defined()) {
    if (cell != Cell::lstm) fail("recurrent: only an LSTM's state has c");
    check(rows, "the state c", initial.c, state_shape);
  }
}

/// Applies `change` to the parts that a state has.
RecurrentState each_part(const RecurrentState& state, const auto& change) {
  return {state.h.defined() ? change(state.h) : Tensor(),
          state.c.defined() ? change(state.c) : Tensor()};
}

RecurrentResult by_kernels(const detail::RecurrentLayers& layers, const Shape& state_shape) {
  return is_lone_step(layers) ? by_lone_steps(layers, state_shape) : by_scans(layers, state_shape);
}

}  // namespace

RecurrentResult recurrent(Cell cell, const Tensor& rows, const Packing& packing,
                          const CellWeights& weights, const RecurrentState& initial, bool reverse) {
  const Shape state_shape{packing.batch(), weights.weight_hh.size(-1)};
  check_cell(cell, rows, weights, rows.size(-1), state_shape.back());
  check_batch(cell, rows, packing, initial, state_shape);
  return by_kernels({cell, rows, packing, {&weights, 1}, initial, 1, reverse}, state_shape);
}

RecurrentResult recurrent_stack(Cell cell, Tensor rows, const Packing& packing,
                                std::span<const CellWeights> cells, const StackOptions& options,
                                const RecurrentState& initial) {
  const Index directions = options.bidirectional ? 2 : 1;
  const Index count = std::ssize(cells);
  if (count == 0 || count % directions != 0) {
    fail("recurrent: ", count, " cells do not make layers of ", directions, " directions");
  }
  const Index hidden = cells.front().weight_hh.size(-1);
  for (Index i = 0; i < count; ++i) {
    check_cell(cell, rows, cells[i], i < directions ? rows.size(-1) : directions * hidden, hidden);
  }
  check_batch(cell, rows, packing, initial, {count, packing.batch(), hidden});

  const auto run = [&](std::span<const CellWeights> some, const RecurrentState& state) {
    const detail::RecurrentLayers layers{cell, rows, packing, some, state, directions};
    return rows.device().backend().takes_stack(packing.starts(), packing.batch())
               ? by_library(layers)
               : by_kernels(layers, {std::ssize(some), packing.batch(), hidden});
  };
  if (options.dropout == 0 || count == directions) return run(cells, initial);

  // A library's own dropout could neither match other devices nor be resumed.
  std::vector<Tensor> final_h;
  std::vector<Tensor> final_c;
  for (Index i = 0; i < count; i += directions) {
    if (i > 0) rows = dropout(rows, options.dropout);
    const auto these = [&](const Tensor& all) { return slice(all, 0, i, i + directions); };
    auto [output, state] = run(cells.subspan(i, directions), each_part(initial, these));
    rows = std::move(output);
    final_h.push_back(std::move(state.h));
    if (cell == Cell::lstm) final_c.push_back(std::move(state.c));
  }
  return {std::move(rows), {cat(final_h), final_c.empty() ? Tensor() : cat(final_c)}};
}

}  // namespace ferry
