#include <ferry/core/error.h>
#include <ferry/core/map_batch.h>
#include <ferry/nn/average.h>

namespace ferry::nn {

WeightAverage::WeightAverage(double decay, const std::vector<NamedTensor>& parameters)
    : decay_(decay) {
  if (!(decay >= 0 && decay < 1)) fail("WeightAverage: the decay must be in [0, 1), not ", decay);
  for (const auto& [name, parameter] : parameters) {
    if (!is_floating(parameter.dtype())) continue;
    slots_.push_back({"average." + name, parameter, parameter.make_follower()});
    slots_.back().average.assign(parameter.detach());
  }
}

void WeightAverage::update() {
  const auto earlier = static_cast<double>(updates_.value++);
  const double rate = 1 - std::min(decay_, earlier / (earlier + 9));
  kernel::MapBatch batch;
  for (const Slot& slot : slots_) {
    // A step of gradient descent on half the squared distance between the two.
    const Array& average = slot.average.array();
    average.storage().mark_changed();
    batch.add<formula::SgdUpdate>({&average}, average, slot.parameter.array(), -1.0, 1.0, rate);
  }
  batch.run();
}

void WeightAverage::swap() const {
  for (const Slot& slot : slots_) {
    const Tensor weights(kernel::copy(slot.parameter.array()));
    slot.parameter.assign(slot.average);
    slot.average.assign(weights);
  }
}

}  // namespace ferry::nn
