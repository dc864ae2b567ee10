// A small layer on a single sequence has work for only one core. So in a stack each core takes a
// layer, and follows the one before it by a stretch of steps.
#pragma once

#include <ferry/core/backend.h>
#include <ferry/ops/recurrent_layers.h>

namespace ferry::detail {

/// Some steps of a single sequence.
struct Stretch {
  Array of(const Array& rows) const { return rows.defined() ? rows.narrow(0, first, count) : rows; }

  Scan of(Scan scan) const {
    scan.starts.resize(count + 1);
    scan.from_zero &= first == 0;
    for (Array* rows : {&scan.gates, &scan.output, &scan.previous, &scan.extra}) *rows = of(*rows);
    return scan;
  }

  ScanGradients of(const ScanGradients& all) const {
    return {of(all.output), all.h, all.c, of(all.product), all.needs_initial_h || first > 0};
  }

  Index first, count;
};

class Wavefront {
 public:
  /// The number of threads has no say, because the order of some sums depends on the answer.
  static bool suits(const RecurrentLayers& layers, bool training) {
    const Array& rows = layers.rows.array();
    if (layers.packing.batch() != 1 || rows.size(0) < 4 * shortest_stretch) return false;
    const Array& weight_ih = layers.cells.front().weight_ih.array();
    const Array& weight_hh = layers.cells.front().weight_hh.array();
    // All layers' gates are held at once, as they otherwise are only in training.
    const std::size_t gate_bytes =
        layers.cells.size() * rows.size(0) * weight_hh.size(0) * size_of(rows.dtype());
    // Products with larger weights are shared among all cores.
    const bool small = std::max(weight_ih.bytes(), weight_hh.bytes()) <= 512 << 10;
    return small && layers.directions == 1 && layers.cells.size() > 1 && rows.device().is_host() &&
           (training || gate_bytes <= 32 << 20);
  }

  Wavefront(const Scan& any, Index layers)
      : backend_(&any.gates.device().backend()),
        layers_(layers),
        steps_(any.steps()),
        cycles_(static_cast<double>(std::min(steps_ / 8, shortest_stretch)) *
                (300 + static_cast<double>(any.weight.count()) / 16)) {}

  /// Each on the core that has its stretches.
  void for_each_layer(const std::function<void(Index)>& work) const {
    backend_->run_tasks(layers_, cycles_, work);
  }

  /// Calls `work(layer, stretch)` for all of each layer, after that for the layer below and for the
  /// earlier steps, or backwards for the layer above and the later steps.
  void run(bool backwards, const std::function<void(Index, Stretch)>& work) const {
    const auto run_steps = [&](Index layer, Index done, Index until) {
      work(layer, {backwards ? steps_ - until : done, until - done});
    };
    // Both ways: from a layer to its turn, and from a turn to its layer.
    const auto in_order = [&](Index i) { return backwards ? layers_ - 1 - i : i; };
    // This thread takes the first step, and so allocates the packed weights that it will free.
    for (Index turn = 0; turn < layers_; ++turn) run_steps(in_order(turn), 0, 1);

    const Index stretches = backend_->threads_for(layers_ * cycles_) == 1
                                ? 1
                                : std::min(steps_ / shortest_stretch, 8 * layers_);
    const auto start_of = [&](Index stretch) { return 1 + (steps_ - 1) * stretch / stretches; };
    for (Index front = 0; front < stretches + layers_ - 1; ++front) {
      for_each_layer([&](Index layer) {
        const Index stretch = front - in_order(layer);
        if (stretch >= 0 && stretch < stretches)
          run_steps(layer, start_of(stretch), start_of(stretch + 1));
      });
    }
  }

 private:
  /// In steps. Fewer would take no longer than handing them over.
  static constexpr Index shortest_stretch = 24;

  Backend* backend_;
  Index layers_, steps_;
  /// What sharing out gains for each hand-over. Long stretches also pass more data between the
  /// cores, and short sequences do not repay passing the weights.
  double cycles_;
};

}  // namespace ferry::detail
