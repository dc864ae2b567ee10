#include <ferry/nn/init.h>
#include <ferry/nn/schedule.h>

#include <cmath>
#include <numbers>

namespace ferry::nn {
namespace {

double ratio(Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); }

/// How far `step` has come from `start` to `end`, from 0 to 1.
double progress(Index step, Index start, Index end) {
  return step >= end ? 1 : step <= start ? 0 : ratio(step - start, end - start);
}

}  // namespace

Schedule step_decay(Index period, double factor) {
  positive("step_decay", "the period", period);
  return [=](Index step) {
    const Index periods = step / period;
    return std::pow(factor, static_cast<double>(periods));
  };
}

Schedule exponential_decay(double factor) { return step_decay(1, factor); }

Schedule linear_decay(Index start, Index end, double floor) {
  if (end < start) fail("linear_decay: the end, ", end, ", comes before the start, ", start);
  return [=](Index step) { return std::lerp(1.0, floor, progress(step, start, end)); };
}

Schedule cosine_decay(Index end, double floor) {
  positive("cosine_decay", "the end", end);
  return [=](Index step) {
    return std::lerp(floor, 1.0, (1 + std::cos(std::numbers::pi * progress(step, 0, end))) / 2);
  };
}

Schedule warmup(Index steps, Schedule after) {
  if (steps < 0) fail("warmup: the steps must be 0 or more, not ", steps);
  return [steps, after = std::move(after)](Index step) {
    return step < steps ? ratio(step + 1, steps) : after ? after(step - steps) : 1;
  };
}

Schedule inverse_sqrt(Index warmup_steps) {
  positive("inverse_sqrt", "the warm-up", warmup_steps);
  return warmup(warmup_steps, [=](Index step) {
    return std::sqrt(ratio(warmup_steps, warmup_steps + step + 1));
  });
}

}  // namespace ferry::nn
