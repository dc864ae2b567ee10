#pragma once

#include <ferry/core/backend.h>

namespace ferry {

// Back ends are never destroyed, since tensors in static variables may outlive any destructor.
Backend& sim_backend();

}  // namespace ferry
