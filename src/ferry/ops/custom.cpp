#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/custom.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/random.h>
#include <ferry/ops/reduce.h>

#include <cmath>

namespace ferry {

Tensor custom_function(
    const Tensors& inputs, const std::function<Tensor(const Tensors&)>& forward,
    std::function<Tensors(const Tensor&, const Tensors&, const Tensor&)> backward) {
  const Array output = [&] {
    const NoGrad no_grad;
    return forward(inputs).array();
  }();
  if (!is_floating(output.dtype())) return Tensor(output);
  std::vector<Saved> saved;
  for (const Tensor& input : inputs) saved.push_back(input.defined() ? input.array() : Array());

  return record_many(output, inputs,
                     [backward = std::move(backward), saved = std::move(saved),
                      output = Saved(output)](const Array& dy, const Flow& flow) {
                       Tensors values;
                       for (const Saved& input : saved)
                         values.push_back(input->defined() ? Tensor(*input) : Tensor());
                       const Tensors gradients = backward(Tensor(dy), values, Tensor(*output));
                       if (gradients.size() != values.size()) {
                         fail("custom_function: backward gave ", gradients.size(),
                              " gradients for ", values.size(), " inputs");
                       }
                       for (std::size_t i = 0; i < values.size(); ++i) {
                         if (!flow.input(i) || !gradients[i].defined()) continue;
                         const std::string name = text_of("gradient ", i);
                         check_alike("custom_function", name, gradients[i], "its input", values[i]);
                         check_shape("custom_function", name, gradients[i], values[i].shape());
                         *flow.input(i) += gradients[i].array();
                       }
                     });
}

namespace {

/// Puts a leaf's value and gradient back when the check is over, however it ends.
class Borrowed {
 public:
  explicit Borrowed(const Tensor& leaf)
      : leaf_(leaf), value_(clone(leaf.detach())), gradient_(leaf.grad()) {
    leaf.clear_grad();
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {  // NOLINT(bugprone-exception-escape): both fit the leaf, so neither allocates
    leaf_.assign(value_);
    leaf_.set_grad(gradient_);
  }

 private:
  Tensor leaf_, value_, gradient_;
};

}  // namespace

GradientCheck check_gradients(const std::function<Tensor()>& function, const Tensors& leaves,
                              const GradientCheckOptions& options) {
  std::vector<std::unique_ptr<Borrowed>> borrowed;
  for (const Tensor& leaf : leaves) {
    if (!leaf.is_leaf() || !leaf.requires_grad() || leaf.dtype() != DType::float64) {
      fail("check_gradients: needs float64 leaves that require a gradient; see set_precision");
    }
    borrowed.push_back(std::make_unique<Borrowed>(leaf));
  }
  const auto projected = [&, stream = default_generator()] {
    default_generator() = stream;
    const Tensor result = function();
    Generator fixed;
    return sum(result *
               uniform(result.shape(), 0.5, 1.5, {DType::float64, result.device()}, fixed));
  };
  projected().backward();

  const NoGrad no_grad;
  GradientCheck check;
  for (std::size_t which = 0; which < leaves.size(); ++which) {
    const Tensor& leaf = leaves[which];
    const auto claimed =
        (leaf.grad().defined() ? leaf.grad() : zeros_like(leaf)).to_vector<double>();
    auto values = leaf.to_vector<double>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto set = [&](double value) {
        values[i] = value;
        leaf.assign(tensor(values, leaf.shape()));
      };
      const double original = values[i];
      set(original + options.step);
      const double above = projected().item();
      set(original - options.step);
      const double measured = (above - projected().item()) / (2 * options.step);
      set(original);

      const double error = std::abs(claimed[i] - measured) / (1 + std::abs(measured));
      if (error <= check.worst_error) continue;
      check = {error <= options.tolerance, error,
               text_of("leaf ", which, ", element ", i, ": backward gives ", claimed[i],
                       " and central differences give ", measured)};
      if (std::isnan(error)) return check;
    }
  }
  return check;
}

}  // namespace ferry
