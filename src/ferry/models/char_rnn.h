// A language model over characters.
#pragma once

#include <ferry/ferry.h>
#include <ferry/models/vocabulary.h>

namespace ferry::models {

struct CharConfig {
  Cell cell = Cell::lstm;
  Index layers = 2;
  Index embed = 64;
  Index hidden = 128;
  double dropout = 0;
  FERRY_MEMBERS(cell, layers, embed, hidden, dropout);
};

struct CharRnn : nn::Module<CharRnn> {
  CharRnn(const CharConfig& c, Vocabulary characters)
      : config(c),
        vocabulary(std::move(characters)),
        embedding(vocabulary.size(), c.embed),
        rnn(c.cell, c.embed, c.hidden, {.layers = c.layers, .dropout = c.dropout}),
        dropout(c.dropout),
        output(c.hidden, vocabulary.size()) {}

  /// From ids [time, batch], or [batch] for one step, to the logits of what follows each.
  RecurrentResult forward(const Tensor& ids, const RecurrentState& state = {}) const {
    const Tensor x = embedding(ids);
    auto [features, next] = ids.rank() == 1 ? rnn.step(x, state) : rnn(x, state);
    return {output(dropout(features)), std::move(next)};
  }

  CharConfig config;
  Vocabulary vocabulary;
  nn::LookupTable embedding;
  nn::Recurrent rnn;
  nn::Dropout dropout;
  nn::Linear output;
  FERRY_MEMBERS(config, vocabulary, embedding, rnn, dropout, output);
};

}  // namespace ferry::models
