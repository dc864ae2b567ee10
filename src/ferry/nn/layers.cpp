#include <ferry/nn/init.h>
#include <ferry/nn/layers.h>
#include <ferry/ops/index.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/normalize.h>

namespace ferry::nn {

Linear::Linear(Index inputs, Index outputs, const LinearOptions& options) {
  const auto fan = static_cast<double>(positive("Linear", "inputs", inputs));
  weight = scaled_uniform({positive("Linear", "outputs", outputs), inputs}, fan);
  if (options.bias) bias = scaled_uniform({outputs}, fan);
}

Tensor Linear::forward(const Tensor& x) const {
  return linear(copy_to(weight.device(), x), weight, bias);
}

LookupTable::LookupTable(Index count, Index width, const LookupOptions& options)
    : LookupTable(
          randn({positive("LookupTable", "count", count), positive("LookupTable", "width", width)}),
          options) {
  if (padding) weight.detach()[*padding].assign(zeros({}));
}

LookupTable::LookupTable(const Tensor& pretrained, const LookupOptions& options)
    : padding(options.padding) {
  if (pretrained.rank() != 2 || !is_floating(pretrained.dtype())) {
    fail("LookupTable: the weights must be a floating-point matrix, not ", pretrained.dtype(), " ",
         pretrained.shape());
  }
  if (padding && (*padding < 0 || *padding >= pretrained.size(0))) {
    fail("LookupTable: the padding id ", *padding, " is out of range for ", pretrained.size(0),
         " entries");
  }
  weight = Parameter(pretrained, !options.frozen);
}

Tensor LookupTable::forward(const Tensor& ids) const {
  return lookup(weight, copy_to(weight.device(), ids), padding);
}

Dropout::Dropout(double probability) : p(nn::probability("Dropout", probability)) {}

Tensor Dropout::forward(const Tensor& x) const { return mode.training ? dropout(x, p) : x; }

LayerNorm::LayerNorm(Index size, const LayerNormOptions& options)
    : width(positive("LayerNorm", "the size", size)), eps(options.eps) {
  if (!options.affine) return;
  weight = Parameter(ones({width}));
  bias = Parameter(zeros({width}));
}

Tensor LayerNorm::forward(const Tensor& x) const {
  if (x.rank() == 0 || x.size(-1) != width) {
    fail("LayerNorm: the input's last axis must have size ", width, ", but its shape is ",
         x.shape());
  }
  return layer_norm(weight.defined() ? copy_to(weight.device(), x) : x, weight, bias, eps);
}

}  // namespace ferry::nn
