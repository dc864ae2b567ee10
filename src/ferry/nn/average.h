#pragma once

#include <ferry/nn/module.h>

namespace ferry::nn {

/// An exponential moving average of a model's parameters, which is often a better model than the
/// latest ones. It follows them to any device. Saved, it has their names after "average.".
class WeightAverage {
 public:
  /// Each update keeps the share `decay` of the average, or less while there have been few: the
  /// first weights are poor, and must not linger.
  template <class Nest>
  WeightAverage(const Nest& model, double decay) : WeightAverage(decay, named_parameters(model)) {}

  /// Takes in the present weights. Call it after each step of the optimizer.
  void update();
  /// Exchanges the model's weights and the average. A second call undoes it exactly.
  void swap() const;

 private:
  struct Slot {
    std::string name;
    Tensor parameter, average;
  };

  WeightAverage(double decay, const std::vector<NamedTensor>& parameters);

  static void ferry_children(auto& self, auto& child) {
    for (auto& slot : self.slots_) child(slot.name, slot.average);
    child("average_updates", self.updates_);
  }

  double decay_;
  std::vector<Slot> slots_;
  Counter updates_;
  FERRY_MEMBERS(decay_, slots_, updates_);
};

}  // namespace ferry::nn
