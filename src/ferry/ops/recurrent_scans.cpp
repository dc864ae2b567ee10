#include <ferry/core/kernels.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/scans_backward.h>
#include <ferry/ops/wavefront.h>

namespace ferry::detail {
namespace {

/// The GRU's reset gate multiplies its recurrent bias; other cells can add both biases up front.
void input_product(Cell cell, const Array& input, const CellWeights& w, const Array& gates) {
  const Array weight = w.weight_ih.array().transposed();
  if (!w.bias_ih.defined()) return kernel::gemm({input, weight, gates});
  if (cell == Cell::gru) return kernel::gemm({input, weight, gates, &w.bias_ih.array()});
  const Array bias = kernel::map<formula::Add>(w.bias_ih.array(), w.bias_hh.array());
  kernel::gemm({input, weight, gates, &bias});
}

Array input_product(Cell cell, const Array& input, const CellWeights& w) {
  Array gates = input.empty_like({input.size(0), w.weight_ih.size(0)});
  input_product(cell, input, w, gates);
  return gates;
}

/// The same for rows that were looked up, through their table where that is less work.
Array input_product(Cell cell, const Array& rows, const LookedUp& source, const CellWeights& w) {
  const Array products = table_products(cell, source, w);
  return products.defined()
             ? kernel::take_rows(products, source.ids.array(), {rows.size(0), products.size(1)})
             : input_product(cell, rows, w);
}

Array inner_bias(const CellWeights& w) {
  const Array& weight = w.weight_hh.array();
  return w.bias_hh.defined() ? kernel::contiguous(w.bias_hh.array())
                             : kernel::zeros_like(weight, {weight.size(0)});
}

/// Only the lowest of the scans has its input product yet.
void run_all_at_once(const RecurrentLayers& layers, std::span<const Scan> scans) {
  Backend& backend = layers.rows.device().backend();
  Wavefront(scans.front(), std::ssize(scans)).run(false, [&](Index i, Stretch steps) {
    const Scan scan = steps.of(scans[i]);
    if (i > 0)
      input_product(layers.cell, steps.of(scans[i - 1].output), layers.cells[i], scan.gates);
    backend.scan_forward(scan);
  });
}

}  // namespace

Array table_products(Cell cell, const LookedUp& source, const CellWeights& w) {
  const auto of_table = [&] { return input_product(cell, source.table.array(), w); };
  return source.repeats_rows() ? of_table()
                               : source.kept_product(of_table, w.weight_ih, w.bias_ih, w.bias_hh);
}

RecurrentResult by_scans(const RecurrentLayers& layers, const Shape& state_shape) {
  const Cell cell = layers.cell;
  const Array& rows = layers.rows.array();
  const LookedUp* source = layers.source();
  const bool by_table = source && source->repeats_rows();  // then the gradient skips the rows too
  std::vector<Edge> edges = layers.edges(by_table ? source->table : layers.rows);
  const bool training = !edges.empty();

  auto [h, c] = layers.running_state(state_shape);
  const Shape output_shape{rows.size(0), layers.hidden()};
  Scan scan{
      .cell = cell, .starts = layers.packing.starts(), .from_zero = !layers.initial.h.defined()};
  const bool wavefront = Wavefront::suits(layers, training);
  std::vector<Scan> waiting;
  std::vector<Kept> kept;
  Array input = rows;
  for (Index i = 0; i < std::ssize(layers.cells); ++i) {
    const CellWeights& w = layers.cells[i];
    const bool second_direction = i % layers.directions == 1;
    Array other_output = std::move(scan.output);  // of the first direction, if this is the second
    scan.reverse = layers.reverse || second_direction;
    scan.weight = kernel::contiguous(w.weight_hh.array());
    scan.gates = source               ? input_product(cell, input, *source, w)
                 : wavefront && i > 0 ? rows.empty_like(scan.gates.shape())
                                      : input_product(cell, input, w);
    scan.h = part_of(h, i);
    scan.output = rows.empty_like(output_shape);
    if (cell == Cell::lstm) scan.c = part_of(c, i);
    if (cell == Cell::gru) {
      scan.bias = inner_bias(w);
      scan.product = rows.empty_like({layers.packing.batch(), scan.gates.size(1)});
    }
    if (training) scan.previous = rows.empty_like(output_shape);
    if (training && cell != Cell::rnn) scan.extra = rows.empty_like(output_shape);
    if (wavefront) {
      waiting.push_back(scan);
    } else if (scan.gates.count() > 0) {
      rows.device().backend().scan_forward(scan);
    }

    if (training) {
      kept.push_back({scan, input, w.weight_ih.array(), w.weight_hh.array(), {}, input.size(1)});
      if (source && by_table) {
        const NoGrad no_grad;
        kept.back().input = source->used_rows().array();
        kept.back().ids = source->copy_ids().array();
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
  if (wavefront) run_all_at_once(layers, waiting);

  const auto node = training ? record_scans(std::move(edges), std::move(kept), layers.directions,
                                            state_shape, wavefront)
                             : nullptr;
  return layers.result(std::move(input), std::move(h), std::move(c), node);
}

}  // namespace ferry::detail
