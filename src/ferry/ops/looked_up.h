#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// What `lookup` notes on a result that has many more rows than its table, as with characters.
/// `linear` then multiplies the table instead, and looks the products up.
struct LookedUp {
  /// Whether `rows` still is what looking up again would give, history included.
  bool describes(const Tensor& rows) const {
    return !rows.is_leaf() && table.origin().node == table_node &&
           table.device() == rows.device() && table.dtype() == rows.dtype() &&
           std::ranges::all_of(values, &Saved::is_intact);
  }

  Tensor table;  ///< detached if the lookup was not recorded
  Tensor ids;
  std::shared_ptr<autograd::Node<Gradient>> table_node;
  std::array<Saved, 3> values;  ///< of the table, the ids and the result
};

}  // namespace ferry
