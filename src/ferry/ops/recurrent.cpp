#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/recurrent.h>

namespace ferry {
namespace {

template <class Sizes = std::initializer_list<Index>>
void check(const Tensor& rows, std::string_view name, const Tensor& x, const Sizes& sizes) {
  check_alike("recurrent", "the input", rows, name, x);
  if (!std::ranges::equal(x.shape(), sizes)) check_shape("recurrent", name, x, sizes);
}

/// Memory for a scan to update: a copy of `given`, or zeros.
Array running_state(const Tensor& given, const Array& model, const Shape& shape) {
  return given.defined() ? kernel::copy(given.array()) : kernel::zeros_like(model, shape);
}

class ScanBackward {
 public:
  // The node's inputs and outputs, in order.
  enum Input : std::uint8_t { gates_in, weight_in, bias_in, h_in, c_in };
  enum Output : std::uint8_t { sequence_out, h_out, c_out, output_count };

  explicit ScanBackward(Scan scan)
      : scan_(std::move(scan)), weight_(scan_.weight), state_shape_(scan_.h.shape()) {
    scan_.h = scan_.c = scan_.output = scan_.product = {};
  }

  void operator()(const Flow& flow) {
    if (std::ranges::none_of(flow.outputs, &Gradient::defined)) return;
    Scan scan = scan_;
    scan.weight = *weight_;
    if (!scan.gates.defined()) fail("backward: an earlier pass that failed has used this graph up");
    if (flow.keep_graph) {
      scan.gates = kernel::copy(scan.gates);
    } else {
      scan_.gates = {};
    }

    const Array& gates = scan.gates;
    const ScanGradients gradients{
        .output = flow.outputs[sequence_out].dense_or_zeros(gates, scan.previous.shape()),
        .h = writable(flow.outputs[h_out], gates),
        .c = scan.cell == Cell::lstm ? writable(flow.outputs[c_out], gates) : Array(),
        .product = scan.cell == Cell::gru ? gates.empty_like(gates.shape()) : gates,
        .needs_initial_h = flow.input(h_in) != nullptr};
    if (gates.count() > 0) gates.device().backend().scan_backward(scan, gradients);

    if (auto* d = flow.input(gates_in)) *d += gates;
    if (auto* d = flow.input(weight_in))
      d->add_product(gradients.product.transposed(), scan.previous);
    if (auto* d = flow.input(bias_in)) *d += kernel::sum_to(gradients.product, {gates.size(1)});
    if (auto* d = flow.input(h_in)) *d += gradients.h;
    if (auto* d = flow.input(c_in)) *d += gradients.c;
  }

 private:
  Array writable(Gradient& gradient, const Array& model) const {
    gradient.value();
    return gradient.buffer(model, state_shape_);
  }

  Scan scan_;
  Saved weight_;
  Shape state_shape_;
};

}  // namespace

void check_cell(Cell cell, const Tensor& rows, const CellWeights& weights, Index inputs,
                Index hidden) {
  const Index gates = gate_count(cell) * hidden;
  check(rows, "weight_ih", weights.weight_ih, {gates, inputs});
  check(rows, "weight_hh", weights.weight_hh, {gates, hidden});
  if (weights.bias_ih.defined() || weights.bias_hh.defined()) {
    check(rows, "bias_ih", weights.bias_ih, {gates});
    check(rows, "bias_hh", weights.bias_hh, {gates});
  }
}

void check_batch(Cell cell, const Tensor& rows, const Packing& packing,
                 const RecurrentState& initial, const Shape& state_shape) {
  check_floating("recurrent", "the input", rows);
  check_shape("recurrent", "the input", rows, {packing.starts().back(), rows.size(-1)});
  if (initial.h.defined()) check(rows, "the state h", initial.h, state_shape);
  if (initial.c.defined()) {
    if (cell != Cell::lstm) fail("recurrent: only an LSTM's state has c");
    check(rows, "the state c", initial.c, state_shape);
  }
}

RecurrentResult recurrent(Cell cell, const Tensor& rows, const Packing& packing,
                          const CellWeights& weights, const RecurrentState& initial, bool reverse) {
  const auto& [weight_ih, weight_hh, bias_ih, bias_hh] = weights;
  const Index hidden = weight_hh.size(-1);
  const Shape state_shape{packing.batch(), hidden};
  check_cell(cell, rows, weights, rows.size(-1), hidden);
  check_batch(cell, rows, packing, initial, state_shape);

  // The GRU's reset gate multiplies its recurrent bias; other cells can add both biases up front.
  const bool gru = cell == Cell::gru;
  const Tensor inner_bias = gru ? bias_hh : Tensor();
  const Tensor gates =
      linear(rows, weight_ih, gru || !bias_ih.defined() ? bias_ih : bias_ih + bias_hh);

  const Array& model = gates.array();
  const Shape output_shape{rows.size(0), hidden};
  const bool training = needs_graph(gates, weight_hh, inner_bias, initial.h, initial.c);
  Scan scan{.cell = cell,
            .starts = packing.starts(),
            .reverse = reverse,
            .from_zero = !initial.h.defined(),
            .weight = kernel::contiguous(weight_hh.array()),
            .bias = !gru                   ? Array()
                    : inner_bias.defined() ? kernel::contiguous(inner_bias.array())
                                           : kernel::zeros_like(model, {model.size(1)}),
            .gates = model,
            .h = running_state(initial.h, model, state_shape),
            .c = cell == Cell::lstm ? running_state(initial.c, model, state_shape) : Array(),
            .output = model.empty_like(output_shape),
            .product = gru ? model.empty_like({packing.batch(), model.size(1)}) : Array(),
            .previous = training ? model.empty_like(output_shape) : Array(),
            .extra = training && cell != Cell::rnn ? model.empty_like(output_shape) : Array()};
  if (model.count() > 0) model.device().backend().scan_forward(scan);

  std::array values{scan.output, scan.h, scan.c};
  std::shared_ptr<autograd::Node<Gradient>> node;
  if (training) {
    node = autograd::record<Gradient, ScanBackward::output_count>(
        std::array{edge_of(gates), edge_of(weight_hh), edge_of(inner_bias), edge_of(initial.h),
                   edge_of(initial.c)},
        ScanBackward(std::move(scan)));
  }
  const auto output = [&](std::size_t i) {
    return values[i].defined() ? Tensor(std::move(values[i]), {node, i}) : Tensor();
  };
  return {output(ScanBackward::sequence_out),
          {output(ScanBackward::h_out), output(ScanBackward::c_out)}};
}

}  // namespace ferry
