#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/leaf.h>

namespace ferry {
namespace {

/// `gradient` as an array fit to be the gradient of `owner`.
Array gradient_for(std::string_view op, const Tensor& owner, const Tensor& gradient) {
  if (gradient.shape() != owner.shape()) {
    fail(op, ": the gradient has shape ", gradient.shape(), " but the tensor has ", owner.shape());
  }
  return kernel::cast(kernel::transfer(gradient.array(), owner.device()), owner.dtype());
}

}  // namespace

void Tensor::undefined() { fail("an undefined tensor was used where a value is needed"); }

template <class T>
std::vector<T> Tensor::elements_as() const {
  const Array values = kernel::cast(array(), dtype_of<T>);
  // std::vector<bool> has no memory to write to.
  std::vector<std::conditional_t<std::same_as<T, bool>, char, T>> host(values.count());
  kernel::download(values, host.data());
  if constexpr (std::same_as<T, bool>) {
    return {host.begin(), host.end()};
  } else {
    return host;
  }
}

template <class T>
T Tensor::item_as() const {
  if (count() != 1) fail("item: needs one element, but the shape is ", shape());
  return with_element(dtype(), [this]<class Stored>() {
    Stored value{};
    kernel::download(array(), &value);
    return static_cast<T>(value);
  });
}

#define FERRY_READ_AS(T)                                  \
  template std::vector<T> Tensor::elements_as<T>() const; \
  template T Tensor::item_as<T>() const;
FERRY_READ_AS(bool)
FERRY_READ_AS(std::int32_t)
FERRY_READ_AS(std::int64_t)
FERRY_READ_AS(float)
FERRY_READ_AS(double)

Tensor& Tensor::set_requires_grad(bool required) {
  State& self = state();
  if (self.origin && !self.leaf) {
    fail("set_requires_grad: this tensor is the result of an op; detach it first");
  }
  if (required && !is_floating(dtype())) {
    fail("set_requires_grad: only floating-point tensors have gradients, and this one is ",
         dtype());
  }
  if (required && !self.leaf) self.leaf = std::make_shared<Leaf>();
  self.origin.node = required ? self.leaf : nullptr;
  return *this;
}

Tensor Tensor::grad() const {
  const auto& leaf = state().leaf;
  return leaf && leaf->gradient.defined() ? Tensor(leaf->gradient.value()) : Tensor();
}

void Tensor::set_grad(const Tensor& gradient) const {
  Gradient replacement;
  if (gradient.defined()) {
    if (!is_leaf()) fail("set_grad: only a parameter or another leaf keeps a gradient");
    replacement += gradient_for("set_grad", *this, gradient);
  }
  if (is_leaf()) state_->leaf->gradient = std::move(replacement);
}

void Tensor::backward(BackwardOptions options) const {
  if (count() != 1) {
    fail("backward: needs one element, or else a seed gradient, but the shape is ", shape());
  }
  backward(Tensor(kernel::full(shape(), 1, dtype(), device())), options);
}

void Tensor::backward(const Tensor& seed, BackwardOptions options) const {
  try {
    autograd::backward(origin(), gradient_for("backward", *this, seed), options.keep_graph);
  } catch (const autograd::GraphError& error) {
    fail("backward: ", error.what());
  }
}

Tensor Tensor::detach() const { return defined() ? Tensor(array()) : Tensor(); }

void Tensor::assign(const Tensor& source) const {
  const Array& target = array();
  if (requires_grad() && !is_leaf()) {
    fail("assign: this tensor is part of a graph; build a new one with where, cat or scatter_add");
  }
  if (source.requires_grad() && !is_leaf() && !NoGrad::active()) {
    fail(
        "assign: no gradient can flow back through an assignment; detach the source, or build a "
        "new tensor with where, cat or stack");
  }
  if (!broadcasts_to(source.shape(), shape())) {
    fail("assign: the shape ", source.shape(), " does not broadcast to ", shape());
  }
  for (int axis = 0; axis < rank(); ++axis) {
    if (target.size(axis) > 1 && target.stride(axis) == 0 && count() > 0) {
      fail("assign: the elements of a broadcast tensor share memory; clone it first");
    }
  }
  Array values = kernel::transfer(source.array(), device());
  if (&values.storage() == &target.storage()) values = kernel::copy(values);
  kernel::copy_into(target, values);
  target.storage().mark_changed();
}

Tensor Tensor::make_follower() const {
  if (!is_leaf()) fail("make_follower: only a parameter or another leaf can be followed");
  Tensor follower(kernel::zeros_like(array(), shape()));
  follower.state_->leaf = std::make_shared<Leaf>();
  auto& followers = state_->leaf->followers;
  std::erase_if(followers, [](const auto& earlier) { return earlier.expired(); });
  followers.emplace_back(follower.state_);
  return follower;
}

}  // namespace ferry
