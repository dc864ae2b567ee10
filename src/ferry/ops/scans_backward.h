// The backward pass of `by_scans`.
#pragma once

#include <ferry/ops/recurrent_layers.h>

namespace ferry::detail {

/// One cell's [batch, hidden] of a contiguous state.
inline Array part_of(const Array& state, Index cell) {
  return state.rank() == 3 ? state.select(0, cell) : state;
}

/// What backward needs of one cell.
struct Kept {
  Scan scan;
  Saved input, weight_ih, weight_hh;
  Saved ids;  ///< defined if `input` is a table, of which these rows were read
  Index inputs;
};

/// The node for cells that have run forwards, in a wavefront or one after the other.
std::shared_ptr<autograd::Node<Gradient>> record_scans(std::vector<Edge> edges,
                                                       std::vector<Kept> cells, Index directions,
                                                       const Shape& state_shape, bool wavefront);

}  // namespace ferry::detail
