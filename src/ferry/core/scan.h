#pragma once

#include <ferry/core/array.h>
#include <ferry/core/cell.h>

#include <vector>

namespace ferry {

/// The time loop of one recurrent layer in one direction, after the input product.
///
/// Sequences are sorted by falling length and packed: step t owns the rows [starts[t],
/// starts[t + 1]), one for each sequence that is still running. So padding is never computed on.
/// All arrays are contiguous.
struct Scan {
  Cell cell = Cell::lstm;
  std::vector<Index> starts;
  bool reverse = false;
  bool from_zero = false;  ///< the initial h is all zeros, so the first product can be skipped

  Array weight{};  ///< [gates * hidden, hidden]
  Array bias{};    ///< GRU only; other cells have theirs in `gates` already
  /// [rows, gates * hidden]. Forward turns the input product into the activations, and backward
  /// turns those into the input product's gradient.
  Array gates{};
  Array h{}, c{};   ///< [batch, hidden], from the initial state to the final one; c is the LSTM's
  Array output{};   ///< [rows, hidden]
  Array product{};  ///< GRU only: room for one step's recurrent product, [batch, gates * hidden]

  // [rows, hidden], for backward. Undefined when there will be none.
  Array previous{};  ///< h before each step
  Array extra{};     ///< LSTM: c before each step. GRU: the recurrent product's last block.

  Index steps() const { return static_cast<Index>(starts.size()) - 1; }
  Index hidden() const { return weight.size(1); }
  /// The step that is computed i-th.
  Index step_at(Index i) const { return reverse ? steps() - 1 - i : i; }
  Index rows_at(Index step) const { return starts[step + 1] - starts[step]; }
};

struct ScanGradients {
  Array output{};  ///< [rows, hidden]
  Array h{}, c{};  ///< [batch, hidden], from the final state's gradient to the initial state's
  /// Of the recurrent product. The GRU's is apart; for other cells it is `gates`.
  Array product{};
  bool needs_initial_h = true;
};

}  // namespace ferry
