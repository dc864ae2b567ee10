#pragma once

#include <ferry/core/shape.h>

#include <functional>

namespace ferry::nn {

/// The factor on the learning rate, given the number of steps taken so far. It has no state of its
/// own, so it resumes with the optimizer.
using Schedule = std::function<double(Index step)>;

/// Multiplies by `factor` after every `period` steps.
Schedule step_decay(Index period, double factor);
Schedule exponential_decay(double factor);
/// 1 until step `start`, then a straight line down to `floor` at step `end`.
Schedule linear_decay(Index start, Index end, double floor = 0);
/// Half a cosine from 1 down to `floor` at step `end`.
Schedule cosine_decay(Index end, double floor = 0);
/// Rises to 1 over `steps` steps, and then follows `after` from its start.
Schedule warmup(Index steps, Schedule after = {});
/// Rises to 1 over `warmup_steps`, and then falls with the square root of the step.
Schedule inverse_sqrt(Index warmup_steps);

}  // namespace ferry::nn
