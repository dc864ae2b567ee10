#include <ferry/core/kernels.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/scans_backward.h>
#include <ferry/ops/wavefront.h>

namespace ferry::detail {
namespace {

using enum RecurrentLayers::Input;
using enum RecurrentLayers::Output;

/// Packed rows, but for those of a first step that started from zeros.
Array without_zero_state(const Scan& scan, const Array& rows) {
  const Index skipped = scan.from_zero && scan.steps() > 0 ? scan.rows_at(scan.step_at(0)) : 0;
  return rows.narrow(0, scan.reverse ? 0 : skipped, rows.size(0) - skipped);
}

/// Where the gradients of a cell's weights go, in the order of CellWeights. Null if not needed.
using WeightGradients = std::array<Gradient*, Stack::arrays_per_cell>;

/// What follows a cell's backward scan.
void add_gradients(const Kept& kept, const Array& dproduct, Gradient* dinput,
                   const WeightGradients& dweights) {
  const Scan& scan = kept.scan;
  const auto [dweight_ih, dweight_hh, dbias_ih, dbias_hh] = dweights;
  const Array dgates =
      kept.ids->defined() ? sum_by_id(scan.gates, *kept.ids, kept.input->size(0)) : scan.gates;
  if (dinput) dinput->add_product_now(dgates, *kept.weight_ih);
  if (dweight_ih) dweight_ih->add_product(dgates.transposed(), *kept.input);
  if (dweight_hh) {
    dweight_hh->add_product(without_zero_state(scan, dproduct).transposed(),
                            without_zero_state(scan, scan.previous));
  }

  if (!dbias_ih && !dbias_hh) return;
  const Array sums = kernel::sum_to(dgates, {dgates.size(1)});
  if (dbias_ih) *dbias_ih += sums;
  if (dbias_hh) *dbias_hh += scan.cell == Cell::gru ? kernel::sum_to(dproduct, sums.shape()) : sums;
}

/// The gradients of a cell's weights, for another thread to work out. They are kept apart until
/// then, since cells may share a weight.
class OwnSums {
 public:
  /// The thread that will free them allocates them.
  OwnSums(const Kept& kept, const WeightGradients& totals) : totals_(totals) {
    const Index gates = kept.scan.gates.size(1);
    const std::array<Shape, 4> shapes{
        {{gates, kept.inputs}, {gates, kept.scan.hidden()}, {gates}, {gates}}};
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      if (totals[i]) sums_[i].buffer(kept.scan.gates, shapes[i]);
    }
  }

  void add(const Kept& kept, const Array& dproduct, Gradient* dinput) {
    WeightGradients needed{};
    for (std::size_t i = 0; i < sums_.size(); ++i) needed[i] = totals_[i] ? &sums_[i] : nullptr;
    add_gradients(kept, dproduct, dinput, needed);
    for (Gradient& sum : sums_) sum.value();  // so that no product is left waiting
  }

  void hand_in() {
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      if (totals_[i]) *totals_[i] += std::exchange(sums_[i], {}).value();
    }
  }

 private:
  WeightGradients totals_;
  std::array<Gradient, Stack::arrays_per_cell> sums_;
};

/// One pass through the cells, from the gradients of the final state to those of the initial one.
class Pass {
 public:
  Pass(const Flow& flow, std::vector<Kept> cells, const Shape& state_shape)
      : flow_(flow),
        cells_(std::move(cells)),
        backend_(cells_.back().scan.gates.device().backend()) {
    const Scan& last = cells_.back().scan;
    const auto writable = [&](Gradient& gradient) {
      gradient.value();
      return gradient.buffer(last.gates, state_shape);
    };
    dh_ = writable(flow.outputs[h_out]);
    if (last.cell == Cell::lstm) dc_ = writable(flow.outputs[c_out]);
  }

  void run(Index directions, bool wavefront) {
    const Array& gates = cells_.back().scan.gates;
    Array doutput = flow_.outputs[sequence_out].dense_or_zeros(
        gates, {gates.size(0), directions * dh_.size(-1)});
    if (wavefront && is_needed_below(1)) {
      all_at_once(doutput);
    } else {
      layer_by_layer(std::move(doutput), directions);
    }
    if (auto* d = flow_.input(h_in)) *d += dh_;
    if (auto* d = flow_.input(c_in)) *d += dc_;
  }

 private:
  static Index first_weight_of(Index cell) {
    return first_weight_in + Stack::arrays_per_cell * cell;
  }

  bool is_needed_below(Index cell) const {
    return std::ranges::any_of(flow_.edges.first(first_weight_of(cell)), &Edge::operator bool);
  }

  WeightGradients weights_of(Index cell) const {
    const Index first = first_weight_of(cell);
    return {flow_.input(first), flow_.input(first + 1), flow_.input(first + 2),
            flow_.input(first + 3)};
  }

  /// Makes a cell's scan ready to run backwards.
  ScanGradients prepare(Index cell, Array doutput) {
    Scan& scan = cells_[cell].scan;
    if (flow_.keep_graph) scan.gates = kernel::copy(scan.gates);
    scan.weight = kernel::contiguous(*cells_[cell].weight_hh);
    return {std::move(doutput), part_of(dh_, cell), part_of(dc_, cell),
            scan.cell == Cell::gru ? scan.gates.empty_like(scan.gates.shape()) : scan.gates,
            flow_.input(h_in) != nullptr};
  }

  void layer_by_layer(Array doutput, Index directions) {
    const Index hidden = dh_.size(-1);
    for (Index first = std::ssize(cells_) - directions; first >= 0; first -= directions) {
      const bool needs_lower = is_needed_below(first);
      Gradient lower;
      Gradient* dinput = first == 0 ? flow_.input(rows_in) : needs_lower ? &lower : nullptr;
      for (Index i = first; i < first + directions; ++i) {
        const ScanGradients gradients =
            prepare(i, kernel::contiguous(doutput.narrow(1, (i - first) * hidden, hidden)));
        const Kept kept = std::move(cells_[i]);
        if (kept.scan.gates.count() > 0) backend_.scan_backward(kept.scan, gradients);
        add_gradients(kept, gradients.product, dinput, weights_of(i));
      }
      if (!needs_lower) break;
      doutput = lower.dense();
    }
  }

  void all_at_once(const Array& doutput) {
    const Index layers = std::ssize(cells_);
    std::vector<ScanGradients> gradients;
    gradients.reserve(layers);
    for (Index i = 0; i < layers; ++i) {
      gradients.push_back(
          prepare(i, i == layers - 1 ? doutput : doutput.empty_like(doutput.shape())));
    }
    const Wavefront wavefront(cells_.front().scan, layers);
    wavefront.run(true, [&](Index i, Stretch steps) {
      const Scan scan = steps.of(cells_[i].scan);
      backend_.scan_backward(scan, steps.of(gradients[i]));
      if (i > 0)
        kernel::gemm({scan.gates, *cells_[i].weight_ih, steps.of(gradients[i - 1].output)});
    });

    std::vector<OwnSums> sums;
    sums.reserve(layers);
    for (Index i = 0; i < layers; ++i) sums.emplace_back(cells_[i], weights_of(i));
    wavefront.for_each_layer([&](Index i) {
      sums[i].add(cells_[i], gradients[i].product, i == 0 ? flow_.input(rows_in) : nullptr);
    });
    for (OwnSums& own : sums) own.hand_in();
  }

  const Flow& flow_;
  std::vector<Kept> cells_;
  Backend& backend_;
  Array dh_, dc_;
};

}  // namespace

std::shared_ptr<autograd::Node<Gradient>> record_scans(std::vector<Edge> edges,
                                                       std::vector<Kept> cells, Index directions,
                                                       const Shape& state_shape, bool wavefront) {
  return autograd::record<Gradient, output_count>(
      std::move(edges), [=, cells = std::move(cells)](const Flow& flow) mutable {
        if (std::ranges::none_of(flow.outputs, &Gradient::defined)) return;
        if (cells.empty()) fail_as_used_up();
        Pass(flow, flow.keep_graph ? cells : std::exchange(cells, {}), state_shape)
            .run(directions, wavefront);
      });
}

}  // namespace ferry::detail
