#pragma once

#include <ferry/core/tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace ferry {

struct DeviceFinding {
  std::string subject;  ///< what was compared with the CPU
  std::string fault;    ///< empty if the two agree
};

/// Runs `compute` on the CPU and on `device`, each from the same seed, and compares what they
/// return. An exception is a fault like any other. The caller's random stream is left alone.
DeviceFinding compare_with_cpu(std::string subject, Device device,
                               const std::function<std::vector<Tensor>(Device)>& compute);

/// Compares values and gradients with the CPU's for every family of ops. `Device::best` runs it
/// before it trusts a GPU.
std::vector<DeviceFinding> check_device(Device device);

}  // namespace ferry
