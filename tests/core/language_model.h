#pragma once

#include "support.h"

namespace ferry::test {

/// A small model with what is easily left behind: a tie, layers in a vector, a missing bias and a
/// buffer three modules deep. The seed decides its values.
struct LanguageModel : nn::Module<LanguageModel> {
  struct Scale : nn::Module<Scale> {
    Tensor factors = uniform({4}, 0.5, 1.5);
    FERRY_MEMBERS(factors);
    Tensor forward(const Tensor& x) const { return x * factors; }
  };
  struct Block : nn::Module<Block> {
    nn::Linear linear{4, 4, {.bias = false}};
    Scale scale;
    FERRY_MEMBERS(linear, scale);
    Tensor forward(const Tensor& x) const { return x + scale(linear(x)); }
  };

  static LanguageModel from_seed(std::uint64_t seed, Cell cell = Cell::lstm) {
    manual_seed(seed);
    return LanguageModel(cell);
  }

  explicit LanguageModel(Cell cell) : rnn(cell, 4, 4) { output.weight.tie(embedding.weight); }

  nn::LookupTable embedding{7, 4};
  nn::Recurrent rnn;
  std::vector<Block> blocks = std::vector<Block>(2);
  nn::Linear output{4, 7};
  FERRY_MEMBERS(embedding, rnn, blocks, output);

  RecurrentResult forward(const Tensor& ids, const RecurrentState& initial = {}) const {
    auto [x, state] = rnn(embedding(ids), initial);
    for (const Block& block : blocks) x = block(x);
    return {output(x), state};
  }

  /// The loss on a batch that only `step` decides, made on the CPU.
  Tensor loss(std::uint64_t step) const {
    Generator generator{step};
    const Tensor ids = randint({6, 3}, 0, 7, Device::cpu(), generator);
    return cross_entropy((*this)(slice(ids, 0, 0, -1)).output, slice(ids, 0, 1));
  }
};

inline void train(const LanguageModel& model, nn::Optimizer& optimizer, int steps) {
  for (int i = 0; i < steps; ++i) {
    model.loss(optimizer.steps()).backward();
    optimizer.step();
  }
}

}  // namespace ferry::test
