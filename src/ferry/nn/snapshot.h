#pragma once

#include <ferry/core/state.h>

namespace ferry::nn {

/// With each tensor replaced by a copy on the CPU. Tied ones stay tied.
Archive copied(const Archive& archive);

/// A copy of what `save` would write, which later training leaves alone, unlike a `state_dict`.
/// `load` brings it back.
template <class Nest>
Archive snapshot(const Nest& nest) {
  return copied({state_dict(nest), {}, "the snapshot"});
}

}  // namespace ferry::nn
