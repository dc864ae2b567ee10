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
  // A model file without these keys means these values, so they never change.
  double embed_dropout = 0;
  double weight_dropout = 0;  ///< on the recurrent weights, with one mask for each batch
  FERRY_MEMBERS(cell, layers, embed, hidden, dropout, embed_dropout, weight_dropout);
};

struct CharRnn : nn::Module<CharRnn> {
  CharRnn(const CharConfig& c, Vocabulary characters)
      : config(c),
        vocabulary(std::move(characters)),
        embedding(vocabulary.size(), c.embed),
        rnn(c.cell, c.embed, c.hidden,
            {.layers = c.layers, .dropout = c.dropout, .weight_dropout = c.weight_dropout}),
        embed_dropout(c.embed_dropout),
        dropout(c.dropout),
        output(c.hidden, vocabulary.size()) {}

  /// From ids [time, batch], or [batch] for one step, to the logits of what follows each.
  RecurrentResult forward(const Tensor& ids, const RecurrentState& state = {}) const {
    const Tensor x = embed_dropout.forward(embedding(ids));
    auto [features, next] = ids.rank() == 1 ? rnn.step(x, state) : rnn(x, state);
    return {output(dropout(features)), std::move(next)};
  }

  CharConfig config;
  Vocabulary vocabulary;
  nn::LookupTable embedding;
  nn::Recurrent rnn;
  nn::Dropout embed_dropout, dropout;
  nn::Linear output;
  FERRY_MEMBERS(config, vocabulary, embedding, rnn, embed_dropout, dropout, output);
};

}  // namespace ferry::models
