// Optimizers, with PyTorch's maths and defaults. In all the options, `clip_norm` limits the norm of
// all gradients together (0 for no limit), and `schedule` scales `lr` by the step.
#pragma once

#include <ferry/nn/module.h>
#include <ferry/nn/schedule.h>

namespace ferry::kernel {
class MapBatch;
}

namespace ferry::nn {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  double clip_norm = 0;
  Schedule schedule{};
};

template <bool Decoupled>
struct BasicAdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = Decoupled ? 0.01 : 0;
  double clip_norm = 0;
  Schedule schedule{};
};
using AdamOptions = BasicAdamOptions<false>;
using AdamWOptions = BasicAdamOptions<true>;

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
  double clip_norm = 0;
  Schedule schedule{};
};

/// An update rule and its settings, which may be chosen at run time.
struct Rule {
  /// One parameter's share of a step.
  struct Update {
    const Array& weight;
    const Array& gradient;
    std::span<const Tensor> state;  ///< one tensor like the weight for each of `state_names`
    Index step;                     ///< 1 for this parameter's first update
    double lr;
    double clip;              ///< to multiply the gradient by
    kernel::MapBatch& batch;  ///< runs once all parameters have had their turn
  };

  static Rule of(const SGDOptions& options);
  static Rule of(const AdamOptions& options);
  static Rule of(const AdamWOptions& options);
  static Rule of(const RMSpropOptions& options);

  double lr = 0;
  double clip_norm = 0;
  Schedule schedule;
  std::vector<std::string> state_names;
  std::function<void(const Update&)> apply;
};

struct StepResult {
  bool applied;      ///< false when a gradient was infinite or NaN, so that nothing was updated
  double grad_norm;  ///< before clipping
};

/// Trains the parameters of a module or any other nest. Its state follows them to any device.
/// Saved, it holds those parameters under the model's names, and their state beside them.
class Optimizer {
 public:
  template <class Nest>
  Optimizer(const Nest& model, Rule rule) : Optimizer(std::move(rule), named_parameters(model)) {}

  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  ~Optimizer() = default;

  /// Clips, updates each parameter that has a gradient, and clears the gradients.
  StepResult step();
  void clear_grad() const;

  /// How often `step` has been called, skipped updates included.
  Index steps() const { return steps_.value; }
  /// The rate of the next step, with the schedule applied.
  double lr() const;
  /// Sets the rate that the schedule scales.
  void set_lr(double lr);

 private:
  struct Slot {
    std::string name;
    Tensor parameter;
    std::vector<Tensor> state;
    Counter updates;
  };

  Optimizer(Rule rule, const std::vector<NamedTensor>& parameters);
  static void prepare(Slot& slot);

  static void ferry_children(auto& self, auto& child) {
    for (auto& slot : self.slots_) {
      child(slot.name, slot.parameter);
      child(slot.name + ".step", slot.updates);
      for (std::size_t i = 0; i < slot.state.size(); ++i) {
        child(slot.name + '.' + self.rule_.state_names[i], slot.state[i]);
      }
    }
    child("optimizer_steps", self.steps_);
  }

  Rule rule_;
  std::vector<Slot> slots_;
  Counter steps_;
  FERRY_MEMBERS(rule_, slots_, steps_);
};

template <class Options>
struct OptimizerWith final : Optimizer {
  template <class Nest>
  explicit OptimizerWith(const Nest& model, const Options& options = {})
      : Optimizer(model, Rule::of(options)) {}
};

using SGD = OptimizerWith<SGDOptions>;
using Adam = OptimizerWith<AdamOptions>;
using AdamW = OptimizerWith<AdamWOptions>;
using RMSprop = OptimizerWith<RMSpropOptions>;

}  // namespace ferry::nn

// It adds no data, so its base's list is complete.
template <class Options>
struct ferry::Traverse<ferry::nn::OptimizerWith<Options>> : Traverse<nn::Optimizer> {};
