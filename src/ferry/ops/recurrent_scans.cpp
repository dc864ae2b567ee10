#include <ferry/core/kernels.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/recurrent_layers.h>

namespace ferry::detail {
namespace {

using enum RecurrentLayers::Input;
using enum RecurrentLayers::Output;

/// One cell's [batch, hidden] of a contiguous state.
Array part_of(const Array& state, Index cell) {
  return state.rank() == 3 ? state.select(0, cell) : state;
}

/// Packed rows, but for those of a first step that started from zeros.
Array without_zero_state(const Scan& scan, const Array& rows) {
  const Index skipped = scan.from_zero && scan.steps() > 0 ? scan.rows_at(scan.step_at(0)) : 0;
  return rows.narrow(0, scan.reverse ? 0 : skipped, rows.size(0) - skipped);
}

/// What backward needs of one cell.
struct Kept {
  Scan scan;
  Saved input, weight_ih, weight_hh;
  Saved ids;  ///< defined if `input` is a table, of which these rows were read
};

class ScansBackward {
 public:
  ScansBackward(std::vector<Kept> cells, Index directions, const Shape& state_shape)
      : cells_(std::move(cells)), directions_(directions), state_shape_(state_shape) {}

  void operator()(const Flow& flow) {
    if (std::ranges::none_of(flow.outputs, &Gradient::defined)) return;
    if (cells_.empty()) fail_as_used_up();
    std::vector<Kept> cells = flow.keep_graph ? cells_ : std::exchange(cells_, {});

    const Scan& last = cells.back().scan;
    const Index hidden = state_shape_.back();
    const Array dh = writable(flow.outputs[h_out], last.gates);
    const Array dc = last.cell == Cell::lstm ? writable(flow.outputs[c_out], last.gates) : Array();
    Array doutput = flow.outputs[sequence_out].dense_or_zeros(
        last.gates, {last.gates.size(0), directions_ * hidden});

    for (Index first = std::ssize(cells) - directions_; first >= 0; first -= directions_) {
      const bool needs_lower =
          std::ranges::any_of(flow.edges.first(first_weight_of(first)), &Edge::operator bool);
      Gradient lower;
      Gradient* dinput = first == 0 ? flow.input(rows_in) : needs_lower ? &lower : nullptr;
      for (Index i = first; i < first + directions_; ++i) {
        Kept kept = std::move(cells[i]);
        if (flow.keep_graph) kept.scan.gates = kernel::copy(kept.scan.gates);
        const Array mine = kernel::contiguous(doutput.narrow(1, (i - first) * hidden, hidden));
        through_cell(kept, {mine, part_of(dh, i), part_of(dc, i)}, flow, first_weight_of(i),
                     dinput);
      }
      if (!needs_lower) break;
      doutput = lower.dense();
    }
    if (auto* d = flow.input(h_in)) *d += dh;
    if (auto* d = flow.input(c_in)) *d += dc;
  }

 private:
  static Index first_weight_of(Index cell) {
    return first_weight_in + Stack::arrays_per_cell * cell;
  }

  Array writable(Gradient& gradient, const Array& model) const {
    gradient.value();
    return gradient.buffer(model, state_shape_);
  }

  static void through_cell(Kept& kept, ScanGradients gradients, const Flow& flow, Index weights,
                           Gradient* dinput) {
    Scan& scan = kept.scan;
    const bool gru = scan.cell == Cell::gru;
    scan.weight = kernel::contiguous(*kept.weight_hh);
    gradients.product = gru ? scan.gates.empty_like(scan.gates.shape()) : scan.gates;
    gradients.needs_initial_h = flow.input(h_in) != nullptr;
    if (scan.gates.count() > 0) scan.gates.device().backend().scan_backward(scan, gradients);

    const Array dgates =
        kept.ids->defined() ? sum_by_id(scan.gates, *kept.ids, kept.input->size(0)) : scan.gates;
    if (dinput) dinput->add_product_now(dgates, *kept.weight_ih);
    if (auto* d = flow.input(weights)) d->add_product(dgates.transposed(), *kept.input);
    if (auto* d = flow.input(weights + 1)) {
      d->add_product(without_zero_state(scan, gradients.product).transposed(),
                     without_zero_state(scan, scan.previous));
    }

    Gradient* dbias_ih = flow.input(weights + 2);
    Gradient* dbias_hh = flow.input(weights + 3);
    if (!dbias_ih && !dbias_hh) return;
    const Array sums = kernel::sum_to(dgates, {dgates.size(1)});
    if (dbias_ih) *dbias_ih += sums;
    if (dbias_hh) *dbias_hh += gru ? kernel::sum_to(gradients.product, sums.shape()) : sums;
  }

  std::vector<Kept> cells_;
  Index directions_;
  Shape state_shape_;
};

/// The GRU's reset gate multiplies its recurrent bias; other cells can add both biases up front.
Array input_product(Cell cell, const Array& input, const CellWeights& w) {
  const Array weight = w.weight_ih.array().transposed();
  if (!w.bias_ih.defined()) return kernel::matmul(input, weight);
  if (cell == Cell::gru) return kernel::matmul(input, weight, &w.bias_ih.array());
  const Array bias = kernel::map<formula::Add>(w.bias_ih.array(), w.bias_hh.array());
  return kernel::matmul(input, weight, &bias);
}

Array inner_bias(const CellWeights& w) {
  const Array& weight = w.weight_hh.array();
  return w.bias_hh.defined() ? kernel::contiguous(w.bias_hh.array())
                             : kernel::zeros_like(weight, {weight.size(0)});
}

/// The same for rows that were looked up, through their table where that is less work.
Array input_product(Cell cell, const Array& rows, const LookedUp& source, const CellWeights& w) {
  const auto of_table = [&] { return input_product(cell, source.table.array(), w); };
  const Array products = source.repeats_rows()
                             ? of_table()
                             : source.kept_product(of_table, w.weight_ih, w.bias_ih, w.bias_hh);
  return products.defined()
             ? kernel::take_rows(products, source.ids.array(), {rows.size(0), products.size(1)})
             : input_product(cell, rows, w);
}

}  // namespace

RecurrentResult by_scans(const RecurrentLayers& layers, const Shape& state_shape) {
  const Cell cell = layers.cell;
  const Array& rows = layers.rows.array();
  const LookedUp* source = layers.rows.looked_up().get();
  if (source && !source->describes(layers.rows)) source = nullptr;
  const bool by_table = source && source->repeats_rows();  // then the gradient skips the rows too
  std::vector<Edge> edges = layers.edges(by_table ? source->table : layers.rows);
  const bool training = !edges.empty();

  const auto running = [&](const Tensor& given) {
    return given.defined() ? kernel::copy(given.array()) : kernel::zeros_like(rows, state_shape);
  };
  Array h = running(layers.initial.h);
  Array c = cell == Cell::lstm ? running(layers.initial.c) : Array();

  const Shape output_shape{rows.size(0), layers.hidden()};
  Scan scan{
      .cell = cell, .starts = layers.packing.starts(), .from_zero = !layers.initial.h.defined()};
  std::vector<Kept> kept;
  Array input = rows;
  for (Index i = 0; i < std::ssize(layers.cells); ++i) {
    const CellWeights& w = layers.cells[i];
    const bool second_direction = i % layers.directions == 1;
    Array other_output = std::move(scan.output);  // of the first direction, if this is the second
    scan.reverse = layers.reverse || second_direction;
    scan.weight = kernel::contiguous(w.weight_hh.array());
    scan.gates = source ? input_product(cell, input, *source, w) : input_product(cell, input, w);
    scan.h = part_of(h, i);
    scan.output = rows.empty_like(output_shape);
    if (cell == Cell::lstm) scan.c = part_of(c, i);
    if (cell == Cell::gru) {
      scan.bias = inner_bias(w);
      scan.product = rows.empty_like({layers.packing.batch(), scan.gates.size(1)});
    }
    if (training) scan.previous = rows.empty_like(output_shape);
    if (training && cell != Cell::rnn) scan.extra = rows.empty_like(output_shape);
    if (scan.gates.count() > 0) rows.device().backend().scan_forward(scan);

    if (training) {
      kept.push_back({scan, input, w.weight_ih.array(), w.weight_hh.array(), {}});
      if (source && by_table) {
        kept.back().input = source->table.array();
        kept.back().ids = source->ids.array();
      }
      Scan& copy = kept.back().scan;
      copy.h = copy.c = copy.output = copy.product = {};
    }
    if (layers.directions == 2 && !second_direction) continue;
    input = second_direction
                ? kernel::cat(std::array{std::move(other_output), std::move(scan.output)}, 1)
                : std::move(scan.output);
    source = nullptr;
  }

  const auto node = training ? autograd::record<Gradient, output_count>(
                                   std::move(edges),
                                   ScansBackward(std::move(kept), layers.directions, state_shape))
                             : nullptr;
  return layers.result(std::move(input), std::move(h), std::move(c), node);
}

}  // namespace ferry::detail
