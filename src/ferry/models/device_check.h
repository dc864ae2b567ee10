#pragma once

#include <ferry/nn/device_check.h>

namespace ferry::models {

/// Compares a small model of each kind with the CPU: its loss, its gradients and what it writes.
std::vector<DeviceFinding> check_models(Device device);

}  // namespace ferry::models
