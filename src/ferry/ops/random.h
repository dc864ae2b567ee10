// Random ops. Each draws from a Generator, this thread's by default, and gives the same values on
// every device.
#pragma once

#include <ferry/core/random.h>
#include <ferry/ops/create.h>

namespace ferry {

/// Uniform in (0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {},
            Generator& generator = default_generator());
/// Uniform between `low` and `high`.
Tensor uniform(const Shape& shape, double low, double high, const TensorOptions& options = {},
               Generator& generator = default_generator());
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {},
             Generator& generator = default_generator());
/// int64, from `low` up to but not including `high`.
Tensor randint(const Shape& shape, Index low, Index high, Device device = Device::cpu(),
               Generator& generator = default_generator());
/// The int64 values from 0 up to but not including `count`, in random order.
Tensor randperm(Index count, Device device = Device::cpu(),
                Generator& generator = default_generator());

/// Zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p, Generator& generator = default_generator());

struct SampleOptions {
  double temperature = 1;  ///< 0 always takes the likeliest
  Index top_k = 0;         ///< draw among this many of the likeliest; 0 for all
  double top_p = 1;        ///< then among the fewest whose probabilities add up to this
  /// Checking waits for the device. To wait less often, call `check_drawable` on many steps at
  /// once.
  bool check = true;
};

/// Throws if a row of logits holds NaN, or nothing but -infinity.
void check_drawable(const Tensor& logits);

/// One int64 class per row of logits [..., classes], drawn from their softmax.
Tensor sample(const Tensor& logits, const SampleOptions& options = {},
              Generator& generator = default_generator());

}  // namespace ferry
