// The ways to run recurrent layers that have no dropout between them, as one node of the graph.
// Their arguments have been checked.
#pragma once

#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/recurrent.h>

namespace ferry::detail {

struct RecurrentLayers {
  // The node's inputs and outputs, in order. Each cell has four weights, as in CellWeights.
  enum Input : std::uint8_t { rows_in, h_in, c_in, first_weight_in };
  enum Output : std::uint8_t { sequence_out, h_out, c_out, output_count };

  Cell cell;
  const Tensor& rows;
  const Packing& packing;
  std::span<const CellWeights> cells;
  const RecurrentState& initial;
  Index directions = 1;
  bool reverse = false;  ///< of a single cell

  Index hidden() const { return cells.front().weight_hh.array().size(1); }

  /// Null unless the rows are those of a table.
  const LookedUp* source() const {
    const LookedUp* noted = rows.looked_up().get();
    return noted && noted->describes(rows) ? noted : nullptr;
  }

  /// The initial h and c, in new memory that a back end may turn into the final ones.
  std::pair<Array, Array> running_state(const Shape& shape) const {
    const auto running = [&](const Tensor& given) {
      return given.defined() ? kernel::copy(given.array())
                             : kernel::zeros_like(rows.array(), shape);
    };
    return {running(initial.h), cell == Cell::lstm ? running(initial.c) : Array()};
  }

  /// Empty if the call need not be recorded. `input` is the rows, or the table that they are from.
  std::vector<Edge> edges(const Tensor& input) const {
    if (NoGrad::active()) return {};
    std::vector<Edge> all{edge_of(input), edge_of(initial.h), edge_of(initial.c)};
    for (const CellWeights& w : cells) {
      for (const Tensor* weight : {&w.weight_ih, &w.weight_hh, &w.bias_ih, &w.bias_hh})
        all.push_back(edge_of(*weight));
    }
    if (std::ranges::none_of(all, &Edge::operator bool)) all.clear();
    return all;
  }

  RecurrentResult result(Array&& output, Array&& h, Array&& c,
                         const std::shared_ptr<autograd::Node<Gradient>>& node) const {
    return {Tensor(std::move(output), {node, sequence_out}),
            {Tensor(std::move(h), {node, h_out}),
             cell == Cell::lstm ? Tensor(std::move(c), {node, c_out}) : Tensor()}};
  }
};

/// A product and a scan for each cell. The state is [cells, batch, hidden], or for one cell
/// [batch, hidden].
RecurrentResult by_scans(const RecurrentLayers& layers, const Shape& state_shape);

/// The input product of a whole table, or undefined where that of its rows is less work.
Array table_products(Cell cell, const LookedUp& source, const CellWeights& weights);

bool is_lone_step(const RecurrentLayers& layers);
/// A `LoneStep` for each cell, with a state as for `by_scans`.
RecurrentResult by_lone_steps(const RecurrentLayers& layers, const Shape& state_shape);

/// One call to the back end's library.
RecurrentResult by_library(const RecurrentLayers& layers);

[[noreturn]] inline void fail_as_used_up() {
  fail("backward: an earlier pass that failed has used this graph up");
}

}  // namespace ferry::detail
