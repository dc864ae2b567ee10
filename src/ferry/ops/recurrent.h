#pragma once

#include <ferry/core/cell.h>
#include <ferry/core/traverse.h>
#include <ferry/ops/sequence.h>

namespace ferry {

/// What a recurrent layer carries from step to step. Only an LSTM has `c`. An undefined part stands
/// for zeros.
struct RecurrentState {
  Tensor h{};
  Tensor c{};
  FERRY_MEMBERS(h, c);
};

struct RecurrentResult {
  Tensor output;
  RecurrentState state;
  FERRY_MEMBERS(output, state);
};

/// As PyTorch lays them out: the gates' blocks one below the other. Both biases may be undefined.
struct CellWeights {
  const Tensor& weight_ih;
  const Tensor& weight_hh;
  const Tensor& bias_ih;
  const Tensor& bias_hh;
};

/// One layer in one direction over packed `rows` [rows, inputs], from a state [batch, hidden] in
/// the packing's order.
RecurrentResult recurrent(Cell cell, const Tensor& rows, const Packing& packing,
                          const CellWeights& weights, const RecurrentState& initial = {},
                          bool reverse = false);

struct StackOptions {
  bool bidirectional = false;
  double dropout = 0;  ///< between layers
};

/// Layers on top of each other: `cells` has each layer's directions, forward first, and a state is
/// [cells, batch, hidden]. `nn::LSTM` and its relatives are the convenient way to call it.
RecurrentResult recurrent_stack(Cell cell, Tensor rows, const Packing& packing,
                                std::span<const CellWeights> cells,
                                const StackOptions& options = {},
                                const RecurrentState& initial = {});

}  // namespace ferry
