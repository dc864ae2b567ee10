#pragma once

#include <ferry/autograd/engine.h>
#include <ferry/core/gradient.h>

#include <iosfwd>
#include <memory>
#include <vector>

namespace ferry {

using autograd::NoGrad;
using Edge = autograd::Edge<Gradient>;

struct LookedUp;

struct BackwardOptions {
  bool keep_graph = false;  ///< allow another backward pass through the same graph
};

/// An N-dimensional array on one device that can remember how it was computed. A copy of a Tensor
/// is a second handle on the same value. Ops are free functions, in <ferry/ops/...>.
class Tensor {
 public:
  /// Undefined: no value at all.
  Tensor() = default;
  explicit Tensor(Array value, Edge origin = {})
      : state_(autograd::make_cached<State>(std::move(value), std::move(origin))) {}

  bool defined() const { return state_ != nullptr; }
  const Array& array() const { return state().value; }
  const Shape& shape() const { return array().shape(); }
  int rank() const { return array().rank(); }
  /// Negative axes count from the end.
  Index size(int axis) const { return shape()[resolve_axis("size", axis, shape())]; }
  /// The number of elements.
  Index count() const { return array().count(); }
  DType dtype() const { return array().dtype(); }
  Device device() const { return array().device(); }

  /// The elements in row-major order, converted to T, from any device.
  template <Element T>
  std::vector<T> to_vector() const {
    return elements_as<T>();
  }
  /// The only element.
  template <Element T = double>
  T item() const {
    return item_as<T>();
  }

  /// One entry along the first axis, as `select(*this, 0, index)`.
  Tensor operator[](Index index) const;

  bool requires_grad() const { return defined() && state_->origin; }
  /// Makes this a leaf whose gradient `backward` fills in, or freezes such a leaf.
  Tensor& set_requires_grad(bool required = true);
  /// Whether it is a parameter or was made to require a gradient, rather than computed.
  bool is_leaf() const { return defined() && state_->leaf; }
  /// A leaf's gradient so far; undefined when there is none.
  Tensor grad() const;
  /// Replaces it; an undefined tensor clears it.
  void set_grad(const Tensor& gradient) const;
  void clear_grad() const { set_grad({}); }

  /// Adds the gradient of this one-element tensor to every leaf that it depends on.
  void backward(BackwardOptions options = {}) const;
  /// The same for a tensor of any shape, given the gradient with respect to it.
  void backward(const Tensor& seed, BackwardOptions options = {}) const;
  /// The same memory, without the history.
  [[nodiscard]] Tensor detach() const;

  /// Overwrites the elements in place, outside the graph. `source` is broadcast, and takes this
  /// tensor's dtype and device.
  void assign(const Tensor& source) const;

  /// Zeros like this leaf, which go to any device that it goes to: an optimizer's state.
  [[nodiscard]] Tensor make_follower() const;

  const Edge& origin() const { return state().origin; }
  /// For the rows of a table, which rows they are; otherwise null. Ops use it to save work.
  std::shared_ptr<const LookedUp>& looked_up() const { return state().looked_up; }
  /// Equal for two handles on the same tensor.
  const void* identity() const { return state_.get(); }

 private:
  friend class Migration;
  friend class Parameter;

  class Leaf;

  struct State {
    State(Array value, Edge origin) : value(std::move(value)), origin(std::move(origin)) {}

    Array value;
    Edge origin;
    std::shared_ptr<Leaf> leaf;
    std::shared_ptr<const LookedUp> looked_up;
  };

  State& state() const {
    if (!state_) undefined();
    return *state_;
  }

  [[noreturn]] static void undefined();

  // These have no constraints, because compilers disagree on how to mangle one.
  template <class T>
  std::vector<T> elements_as() const;
  template <class T>
  T item_as() const;

  std::shared_ptr<State> state_;
};

std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace ferry
