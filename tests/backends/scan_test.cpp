#include "conformance.h"

namespace ferry::test {
namespace {

/// One scan's outputs, and the gradients of all its inputs, from the given stream.
Tensors run_scan(Cell cell, Index hidden, Index batch, const TensorOptions& options,
                 const Generator& stream) {
  default_generator() = stream;
  const Index steps = pick(1, 5), inputs = pick(1, 5), gates = gate_count(cell) * hidden;
  std::vector<Index> lengths(batch, steps);
  if (coin()) std::ranges::generate(lengths, [&] { return pick(0, steps); });
  const Packing packing(steps, lengths, options.device);

  Tensors leaves;
  const auto leaf = [&](const Shape& shape, double bound, bool present = true) {
    if (!present) return Tensor();
    Tensor x = Sample(shape, options, -bound, bound).tensor;
    return leaves.emplace_back(coin() ? Tensor(Parameter(x)) : x.set_requires_grad());
  };
  const bool biased = coin(), reverse = coin();
  const Tensor rows = leaf({packing.starts().back(), inputs}, 1);
  const Tensor weight_ih = leaf({gates, inputs}, 1);
  const Tensor weight_hh = leaf({gates, hidden}, 1 / std::sqrt(hidden));
  const Tensor bias_ih = leaf({gates}, 1, biased), bias_hh = leaf({gates}, 1, biased);
  const RecurrentState initial{leaf({batch, hidden}, 1, coin()),
                               leaf({batch, hidden}, 1, cell == Cell::lstm && coin())};
  const auto forward = [&] {
    const auto [output, state] =
        recurrent(cell, rows, packing, {weight_ih, weight_hh, bias_ih, bias_hh}, initial, reverse);
    return cat({output, state.h, state.c.defined() ? state.c : state.h});
  };

  Tensors results{forward()};
  results[0].backward(Sample(results[0].shape(), options, -1, 1).tensor);
  for (const Tensor& x : leaves) results.push_back(x.grad());
  const NoGrad no_grad;
  weight_hh.assign(-weight_hh);
  results.push_back(forward());
  return results;
}

TEST_CASE("fused recurrent scans equal the composed default") {
  for_each_device([](Device device) {
    if (device == Device::sim()) return;  // it has no scan of its own, which makes it the oracle
    for (int round = 0; round < 200; ++round) {
      const Cell cell = std::array{Cell::lstm, Cell::gru, Cell::rnn}[round % 3];
      const DType dtype = round % 4 == 0 ? DType::float64 : DType::float32;
      const bool wide = round < 6;
      const Index hidden = wide ? pick(250, 400) : coin() ? pick(1, 20) : pick_size();
      const Index batch = wide || coin() ? pick(1, 3) : pick(1, 70);
      INFO("round ", round, ": ", gate_count(cell), " gates of ", hidden, ", batch ", batch);
      const Generator stream = default_generator();
      const Tensors fused = run_scan(cell, hidden, batch, {dtype, device}, stream);
      const Tensors composed = run_scan(cell, hidden, batch, {dtype, Device::sim()}, stream);
      for (std::size_t i = 0; i < fused.size(); ++i) {
        INFO("result ", i);
        CHECK(near(fused[i], composed[i], 20 * tolerance_of(dtype)));
      }
    }
  });
}

}  // namespace
}  // namespace ferry::test
