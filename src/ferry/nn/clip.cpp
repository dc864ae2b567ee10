#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/nn/clip.h>
#include <ferry/ops/elementwise.h>

#include <cmath>

namespace ferry::nn {
namespace {

void check_limit(std::string_view op, double limit) {
  if (!(limit > 0)) fail(op, ": the limit must be above 0, not ", limit);
}

/// Squares and adds in at least the given precision.
double sum_of_squares(const std::vector<Tensor>& parameters, DType precision) {
  std::vector<std::vector<Array>> groups;  // each of one device and dtype
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined() || gradient.count() == 0) continue;
    const DType dtype = promote(gradient.dtype(), precision);
    auto group = std::ranges::find_if(groups, [&](const auto& arrays) {
      return arrays.front().device() == gradient.device() && arrays.front().dtype() == dtype;
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(kernel::contiguous(kernel::cast(gradient.array(), dtype)));
  }
  double total = 0;
  for (const auto& group : groups) {
    const Array sum = Array::empty({}, DType::float64, group.front().device());
    sum.device().backend().sum_of_squares(group, sum);
    total += Tensor(sum).item();
  }
  return total;
}

}  // namespace

double grad_norm(const std::vector<Tensor>& parameters) {
  const double quick = sum_of_squares(parameters, DType::float32);
  // Exploded gradients can be finite, and worth clipping, while their float32 squares are not.
  return std::sqrt(std::isinf(quick) ? sum_of_squares(parameters, DType::float64) : quick);
}

double clip_factor(double norm, double limit) {
  constexpr double guard = 1e-6;  // PyTorch's
  return std::min(1.0, limit / (norm + guard));
}

double clip_grad_norm(const std::vector<Tensor>& parameters, double limit) {
  check_limit("clip_grad_norm", limit);
  const double norm = grad_norm(parameters);
  if (const double factor = clip_factor(norm, limit); factor < 1) {
    for (const Tensor& parameter : parameters) {
      if (const Tensor g = parameter.grad(); g.defined()) parameter.set_grad(g * factor);
    }
  }
  return norm;
}

void clip_grad_value(const std::vector<Tensor>& parameters, double limit) {
  check_limit("clip_grad_value", limit);
  for (const Tensor& parameter : parameters) {
    if (const Tensor g = parameter.grad(); g.defined()) parameter.set_grad(clamp(g, -limit, limit));
  }
}

}  // namespace ferry::nn
