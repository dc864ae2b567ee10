// Every formula, in the order by which back ends know them.
#pragma once

#include <ferry/core/formulas/cells.h>
#include <ferry/core/formulas/updates.h>

namespace ferry::formula {

using All = Elementwise::And<LstmCell, LstmCellGradient, GruCell, GruCellGradient, SgdUpdate,
                             MomentumUpdate, AdamUpdate, RmsPropUpdate>;

/// Those that are applied to many arrays in a row, and so are worth a kernel for many at once.
template <class F>
concept Batched = std::is_same_v<F, Copy> || std::is_base_of_v<Update, F>;

}  // namespace ferry::formula
