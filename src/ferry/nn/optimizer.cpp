#include <ferry/core/map_batch.h>
#include <ferry/nn/clip.h>
#include <ferry/nn/optimizer.h>
#include <ferry/ops/check.h>

#include <cmath>

namespace ferry::nn {
namespace {

void check_not_negative(std::string_view name, double value) {
  if (!(value >= 0 && std::isfinite(value))) {
    fail("optimizer: ", name, " must be 0 or more, not ", value);
  }
}

void check_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) fail("optimizer: ", name, " must be in [0, 1), not ", value);
}

Rule rule_with(const auto& options, std::vector<std::string> state_names,
               std::function<void(const Rule::Update&)> apply) {
  check_not_negative("weight_decay", options.weight_decay);
  return {options.lr, options.clip_norm, options.schedule, std::move(state_names),
          std::move(apply)};
}

template <bool Decoupled>
Rule adam(const BasicAdamOptions<Decoupled>& o) {
  check_fraction("beta1", o.beta1);
  check_fraction("beta2", o.beta2);
  check_not_negative("eps", o.eps);
  return rule_with(o, {"exp_avg", "exp_avg_sq"}, [o](const Rule::Update& u) {
    const auto step = static_cast<double>(u.step);
    const double correction1 = 1 - std::pow(o.beta1, step);
    const double correction2 = std::sqrt(1 - std::pow(o.beta2, step));
    const Array& m = u.state[0].array();
    const Array& v = u.state[1].array();
    u.batch.add<formula::AdamUpdate>(
        {&u.weight, &m, &v}, u.weight, u.gradient, m, v, u.clip, Decoupled ? 0 : o.weight_decay,
        Decoupled ? 1 - u.lr * o.weight_decay : 1, u.lr * correction2 / correction1, 1 - o.beta1,
        1 - o.beta2, o.eps * correction2);
  });
}

}  // namespace

Rule Rule::of(const SGDOptions& options) {
  check_not_negative("momentum", options.momentum);
  if (options.momentum == 0) {
    if (options.nesterov) fail("optimizer: nesterov needs a momentum above 0");
    return rule_with(options, {}, [o = options](const Update& u) {
      u.batch.add<formula::SgdUpdate>({&u.weight}, u.weight, u.gradient, u.clip, o.weight_decay,
                                      u.lr);
    });
  }
  return rule_with(options, {"momentum_buffer"}, [o = options](const Update& u) {
    const Array& velocity = u.state[0].array();
    u.batch.add<formula::MomentumUpdate>({&u.weight, &velocity}, u.weight, u.gradient, velocity,
                                         u.clip, o.weight_decay, u.lr, o.momentum, o.nesterov);
  });
}

Rule Rule::of(const AdamOptions& options) { return adam(options); }
Rule Rule::of(const AdamWOptions& options) { return adam(options); }

Rule Rule::of(const RMSpropOptions& options) {
  check_fraction("alpha", options.alpha);
  check_not_negative("eps", options.eps);
  check_not_negative("momentum", options.momentum);
  return rule_with(options, {"square_avg", "momentum_buffer"}, [o = options](const Update& u) {
    const Array& v = u.state[0].array();
    const Array& velocity = u.state[1].array();
    u.batch.add<formula::RmsPropUpdate>({&u.weight, &v, &velocity}, u.weight, u.gradient, v,
                                        velocity, u.clip, o.weight_decay, u.lr, 1 - o.alpha,
                                        o.momentum, o.eps);
  });
}

Optimizer::Optimizer(Rule rule, const std::vector<NamedTensor>& parameters)
    : rule_(std::move(rule)) {
  check_not_negative("lr", rule_.lr);
  check_not_negative("clip_norm", rule_.clip_norm);
  if (parameters.empty()) fail("optimizer: the model has no parameters");
  for (const auto& [name, parameter] : parameters) {
    slots_.push_back({name, parameter, std::vector<Tensor>(rule_.state_names.size()), {}});
    if (parameter.requires_grad()) prepare(slots_.back());
  }
}

// A frozen parameter gets no state until it is thawed, unless a file has brought some.
void Optimizer::prepare(Slot& slot) {
  for (Tensor& part : slot.state) {
    if (part.is_leaf()) continue;
    Tensor follower = slot.parameter.make_follower();
    if (part.defined()) {
      check_shape("optimizer", "the state of " + slot.name, part, follower.shape());
      follower.assign(part);
    }
    part = std::move(follower);
  }
}

StepResult Optimizer::step() {
  // All that can fail comes before the first change.
  std::vector<Slot*> active;
  std::vector<Tensor> parameters;
  for (Slot& slot : slots_) {
    if (!slot.parameter.requires_grad() || !slot.parameter.grad().defined()) continue;
    prepare(slot);
    active.push_back(&slot);
    parameters.push_back(slot.parameter);
  }
  const double rate = lr();
  check_not_negative("the scheduled lr", rate);
  const double norm = grad_norm(parameters);

  if (std::isfinite(norm)) {
    const double clip = rule_.clip_norm > 0 ? clip_factor(norm, rule_.clip_norm) : 1;
    kernel::MapBatch batch;
    for (Slot* slot : active) {
      const Array& weight = slot->parameter.array();
      weight.storage().mark_changed();
      rule_.apply({weight, slot->parameter.grad().array(), slot->state, ++slot->updates.value, rate,
                   clip, batch});
    }
    batch.run();
  }
  clear_grad();
  ++steps_.value;
  return {std::isfinite(norm), norm};
}

void Optimizer::clear_grad() const {
  for (const Slot& slot : slots_) slot.parameter.clear_grad();
}

double Optimizer::lr() const { return rule_.lr * (rule_.schedule ? rule_.schedule(steps()) : 1); }

void Optimizer::set_lr(double lr) {
  check_not_negative("lr", lr);
  rule_.lr = lr;
}

}  // namespace ferry::nn
