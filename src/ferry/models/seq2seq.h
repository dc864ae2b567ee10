// A recurrent encoder and decoder with Luong's attention.
#pragma once

#include <ferry/ferry.h>
#include <ferry/models/batches.h>

namespace ferry::models {

struct Seq2SeqConfig {
  Cell cell = Cell::lstm;
  Index layers = 1;
  Index embed = 256;
  Index hidden = 256;
  bool bidirectional = true;  ///< each direction of the encoder then has hidden / 2 units
  nn::Score attention = nn::Score::general;
  bool input_feeding = true;  ///< the decoder also reads its last step's result
  double dropout = 0.3;
  FERRY_MEMBERS(cell, layers, embed, hidden, bidirectional, attention, input_feeding, dropout);

  Index encoder_hidden() const;
  Index decoder_inputs() const { return embed + (input_feeding ? hidden : 0); }
};

struct Seq2Seq : nn::Module<Seq2Seq> {
  using Memory = nn::Attention::Memory;

  /// The decoder between two steps. It has one or more rows for each sentence of a Memory, laid out
  /// as [hypotheses, sentences].
  struct Decoding {
    RecurrentState state;
    Tensor features;  ///< [rows, hidden]: the last step's result, which `output` turns into logits
    Tensor weights;   ///< [rows, source]: where the last step looked
    FERRY_MEMBERS(state, features, weights);
  };

  struct Encoded {
    Memory memory;
    Decoding start;
  };

  /// Both vocabularies begin with `Vocabulary::marks()`.
  Seq2Seq(const Seq2SeqConfig& c, Vocabulary source_words, Vocabulary target_words);

  /// The logits [tokens, vocabulary] of `batch.targets`, each given the true words before it.
  Tensor forward(const PairBatch& batch) const;

  Encoded encode(const Padded& source) const;
  /// Advances the decoder by one embedded word for each row.
  Decoding step(const Tensor& words, const Decoding& last, const Memory& memory) const;

  Seq2SeqConfig config;
  Vocabulary source_vocabulary, target_vocabulary;
  nn::LookupTable source_embedding, target_embedding;
  nn::Recurrent encoder, decoder;
  nn::Attention attention;
  nn::Dropout dropout;
  nn::Linear output;
  FERRY_MEMBERS(config, source_vocabulary, target_vocabulary, source_embedding, target_embedding,
                encoder, decoder, attention, dropout, output);
};

}  // namespace ferry::models
