// The timed workloads. Where a command does the job, they run that command's code.
#pragma once

#include <ferry/core/device.h>
#include <ferry/core/shape.h>

#include <functional>
#include <map>
#include <string>

namespace ferry::bench {

/// For a file that is not given, data of the same shape is generated.
struct Setup {
  Device device;
  std::string text;            ///< like Tiny Shakespeare
  std::string source, target;  ///< like Multi30k: its training set, or for `translate` its test set
  std::string model;           ///< for `sample` and `translate`
};

struct Work {
  Index tokens = 0;
  Index sentences = 0;  ///< translated
};

struct Workload {
  std::function<Work()> step;
  int warm_up_steps = 3;
};

const std::map<std::string, Workload (*)(const Setup&)>& workloads();

}  // namespace ferry::bench
