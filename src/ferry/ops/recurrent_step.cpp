#include <ferry/ops/recurrent_layers.h>

namespace ferry::detail {
namespace {

const Array* array_or_null(const Tensor& x) { return x.defined() ? &x.array() : nullptr; }

bool is_dense(const Tensor& x) { return !x.defined() || x.array().is_contiguous(); }

}  // namespace

bool is_lone_step(const RecurrentLayers& layers) {
  const Array& rows = layers.rows.array();
  if (!NoGrad::active() || layers.directions == 2 || layers.packing.batch() != 1 ||
      rows.size(0) != 1 || !rows.device().backend().takes_lone_steps()) {
    return false;
  }
  // For the same bits: a scan skips a product with zeros, and one column has its own order of sums.
  return layers.initial.h.defined() && rows.size(1) > 0 && layers.hidden() > 1 &&
         rows.is_contiguous() && std::ranges::all_of(layers.cells, [](const CellWeights& w) {
           return is_dense(w.weight_ih) && is_dense(w.weight_hh) && is_dense(w.bias_ih) &&
                  is_dense(w.bias_hh);
         });
}

RecurrentResult by_lone_steps(const RecurrentLayers& layers, const Shape& state_shape) {
  const Array& rows = layers.rows.array();
  auto [h, c] = layers.running_state(state_shape);
  Array output = rows.empty_like({1, layers.hidden()});
  const LookedUp* source = layers.source();
  const Array products =
      source ? table_products(layers.cell, *source, layers.cells.front()) : Array();
  for (Index i = 0; const CellWeights& w : layers.cells) {
    const bool by_table = i == 0 && products.defined();
    rows.device().backend().lone_step({.cell = layers.cell,
                                       .input = by_table ? products
                                                : i == 0 ? rows
                                                         : output,
                                       .row = by_table ? source->ids.item<Index>() : 0,
                                       .weight_ih = by_table ? nullptr : &w.weight_ih.array(),
                                       .weight_hh = w.weight_hh.array(),
                                       .bias_ih = array_or_null(w.bias_ih),
                                       .bias_hh = array_or_null(w.bias_hh),
                                       .h = h,
                                       .c = c,
                                       .layer = i++,
                                       .output = output});
  }
  return layers.result(std::move(output), std::move(h), std::move(c), nullptr);
}

}  // namespace ferry::detail
