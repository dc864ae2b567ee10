#include <ferry/nn/init.h>
#include <ferry/nn/recurrent.h>

namespace ferry::nn {
namespace {

std::string_view name_of(Cell cell) {
  return cell == Cell::lstm ? "LSTM" : cell == Cell::gru ? "GRU" : "RNN";
}

}  // namespace

Recurrent::Recurrent(Cell cell, Index inputs, Index hidden, const RecurrentOptions& options)
    : cell_(cell),
      directions_(options.bidirectional ? 2 : 1),
      dropout_(probability(name_of(cell), options.dropout)),
      weight_dropout_(probability(name_of(cell), options.weight_dropout)) {
  positive(name_of(cell), "inputs", inputs);
  positive(name_of(cell), "layers", options.layers);
  const Index gates = checked_count({gate_count(cell), positive(name_of(cell), "hidden", hidden)});
  const auto make = [hidden](const Shape& shape) {
    return scaled_uniform(shape, static_cast<double>(hidden));
  };
  for (Index layer = 0; layer < options.layers; ++layer) {
    for (Index direction = 0; direction < directions_; ++direction) {
      const std::string suffix = text_of("_l", layer, direction == 0 ? "" : "_reverse");
      weights_.push_back(
          {make({gates, layer == 0 ? inputs : directions_ * hidden}),
           make({gates, hidden}),
           options.bias ? make({gates}) : Parameter(),
           options.bias ? make({gates}) : Parameter(),
           {"weight_ih" + suffix, "weight_hh" + suffix, "bias_ih" + suffix, "bias_hh" + suffix}});
    }
  }
}

Recurrent::Weights& Recurrent::weights(Index layer, bool reverse) {
  if (layer < 0 || layer >= layers() || (reverse && directions_ == 1)) {
    fail(name_of(cell_), ": there is no ", reverse ? "reverse " : "", "layer ", layer);
  }
  return weights_[layer * directions_ + (reverse ? 1 : 0)];
}

Tensor Recurrent::checked_input(const Tensor& x, int rank) const {
  if (x.rank() != rank || x.size(-1) != inputs()) {
    fail(name_of(cell_), ": the input must be [", rank == 3 ? "time, " : "", "batch, ", inputs(),
         "], not ", x.shape());
  }
  return copy_to(weights_.front().weight_ih.device(), x);
}

RecurrentResult Recurrent::operator()(const Tensor& x, const RecurrentState& initial) const {
  const Tensor input = checked_input(x, 3);
  const Packing packing(x.size(0), x.size(1));
  auto [rows, state] = run(packing.pack(input), packing, initial);
  return {packing.unpack(rows), std::move(state)};
}

RecurrentResult Recurrent::operator()(const Tensor& x, const Lengths& lengths,
                                      const RecurrentState& initial) const {
  const Tensor input = checked_input(x, 3);
  lengths.check(name_of(cell_), x.size(0), x.size(1));
  const Packing packing(x.size(0), lengths, input.device());
  auto [rows, state] = run(packing.pack(input), packing, initial);
  return {packing.unpack(rows), std::move(state)};
}

RecurrentResult Recurrent::step(const Tensor& x, const RecurrentState& state) const {
  if (directions_ == 2) fail(name_of(cell_), ": a bidirectional layer needs the whole sequence");
  Tensor input = checked_input(x, 2);
  return run(std::move(input), Packing(1, x.size(0)), state);
}

RecurrentResult Recurrent::run(Tensor rows, const Packing& packing,
                               const RecurrentState& initial) const {
  const Shape state_shape{std::ssize(weights_), packing.batch(), hidden()};
  const auto prepared = [&](const Tensor& part) {
    if (part.defined() && part.shape() != state_shape) {
      fail(name_of(cell_),
           ": the state must be [layers * directions, batch, hidden] = ", state_shape, ", not ",
           part.shape());
    }
    return packing.sort(copy_to(rows.device(), part));
  };
  const RecurrentState sorted{prepared(initial.h), prepared(initial.c)};

  std::vector<CellWeights> cells;
  cells.reserve(weights_.size());
  const bool drops = weight_dropout_.mode.training && weight_dropout_.p > 0;
  std::vector<Tensor> dropped;
  dropped.reserve(drops ? weights_.size() : 0);  // the cells refer to them
  for (const Weights& w : weights_) {
    const Tensor* weight_hh = &w.weight_hh;
    if (drops) weight_hh = &dropped.emplace_back(weight_dropout_(*weight_hh));
    cells.push_back({w.weight_ih, *weight_hh, w.bias_ih, w.bias_hh});
  }
  auto [output, state] = recurrent_stack(
      cell_, std::move(rows), packing, cells,
      {.bidirectional = directions_ == 2, .dropout = dropout_.mode.training ? dropout_.p : 0},
      sorted);
  return {std::move(output),
          {packing.unsort(std::move(state.h)), packing.unsort(std::move(state.c))}};
}

}  // namespace ferry::nn
