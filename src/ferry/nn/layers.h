// The basic layers. Names, layouts and initial values are PyTorch's.
#pragma once

#include <ferry/nn/module.h>
#include <ferry/ops/elementwise.h>

namespace ferry::nn {

struct LinearOptions {
  bool bias = true;
};

/// [..., inputs] to [..., outputs].
struct Linear : Module<Linear> {
  Linear(Index inputs, Index outputs, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const;

  Parameter weight;  ///< [outputs, inputs]
  Parameter bias;    ///< [outputs], or absent
  FERRY_MEMBERS(weight, bias);
};

struct LookupOptions {
  std::optional<Index> padding{};  ///< an id whose row is never trained, and starts at zero
  bool frozen = false;
};

/// Ids [...] to their rows [..., width]: PyTorch's Embedding.
struct LookupTable : Module<LookupTable> {
  LookupTable(Index count, Index width, const LookupOptions& options = {});
  /// Starts from a copy of `pretrained` [count, width], with its padding row as it is.
  explicit LookupTable(const Tensor& pretrained, const LookupOptions& options = {});
  Tensor forward(const Tensor& ids) const;

  Parameter weight;
  std::optional<Index> padding;
  FERRY_MEMBERS(weight, padding);
};

/// Does nothing in evaluation mode.
struct Dropout : Module<Dropout> {
  explicit Dropout(double probability = 0.5);
  Tensor forward(const Tensor& x) const;

  double p;
  Mode mode;
  FERRY_MEMBERS(p, mode);
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool affine = true;  ///< whether it has a weight and a bias
};

/// Normalizes the last axis.
struct LayerNorm : Module<LayerNorm> {
  explicit LayerNorm(Index size, const LayerNormOptions& options = {});
  Tensor forward(const Tensor& x) const;

  Parameter weight;
  Parameter bias;
  Index width;
  double eps;
  FERRY_MEMBERS(weight, bias, width, eps);
};

/// A function as a layer, for Sequential.
template <Tensor (*Function)(const Tensor&)>
struct Activation : Module<Activation<Function>> {
  Tensor forward(const Tensor& x) const { return Function(x); }
  FERRY_MEMBERS();
};

using ReLU = Activation<relu>;
using GELU = Activation<gelu>;
using SiLU = Activation<silu>;
using Tanh = Activation<ferry::tanh>;
using Sigmoid = Activation<sigmoid>;

/// Feeds each layer's result to the next. The layers are named by their positions.
template <class... Layers>
class Sequential : public Module<Sequential<Layers...>> {
 public:
  Sequential(Layers... layers) : layers_(std::move(layers)...) {}

  template <class Input>
  auto forward(const Input& input) const {
    return from<0>(input);
  }

  template <std::size_t Position>
  auto& get() {
    return std::get<Position>(layers_);
  }
  template <std::size_t Position>
  const auto& get() const {
    return std::get<Position>(layers_);
  }

 private:
  template <std::size_t Position>
  auto from(const auto& input) const {
    if constexpr (Position == sizeof...(Layers)) {
      return input;
    } else {
      return from<Position + 1>(get<Position>()(input));
    }
  }

  static void ferry_children(auto& self, auto& child) { child(Key{}, self.layers_); }

  std::tuple<Layers...> layers_;
  FERRY_MEMBERS(layers_);
};

}  // namespace ferry::nn
