// A recurrent encoder and decoder with attention.
#pragma once

#include <ferry/ferry.h>
#include <ferry/models/batches.h>
#include <ferry/models/subwords.h>

namespace ferry::models {

enum class Decoder : std::uint8_t {
  luong,  ///< reads a word, and then attends
  /// Nematus's: reads a word, attends, and then reads what it found with a second cell. The word
  /// also goes straight to the output.
  conditional,
};

/// Which weights are the target embedding.
enum class Tie : std::uint8_t {
  none,
  output,
  all,  ///< the source embedding too, so both sides have one vocabulary
};

/// The defaults from `decoder` on are what a model file without that key means. They never change.
struct Seq2SeqConfig {
  Cell cell = Cell::lstm;
  Index layers = 1;
  Index embed = 256;
  Index hidden = 256;
  bool bidirectional = true;  ///< each direction of the encoder then has hidden / 2 units
  nn::Score attention = nn::Score::general;
  bool input_feeding = true;  ///< the decoder also reads its last step's result
  double dropout = 0.3;       ///< between layers, and before the output
  Decoder decoder = Decoder::luong;
  bool wide_encoder = false;  ///< each direction has all of `hidden` instead
  bool layer_norm = false;    ///< on the encoder's output, and before the last tanh
  Tie tie = Tie::none;
  std::optional<double> embed_dropout{};  ///< on both embeddings; by default, `dropout`
  double context_dropout = 0;             ///< on the encoder's output
  FERRY_MEMBERS(cell, layers, embed, hidden, bidirectional, attention, input_feeding, dropout,
                decoder, wide_encoder, layer_norm, tie, embed_dropout, context_dropout);

  bool conditional() const { return decoder == Decoder::conditional; }
  // The widths that follow from the above.
  Index context() const { return bidirectional && wide_encoder ? 2 * hidden : hidden; }
  Index encoder_hidden() const;
  Index features() const { return conditional() || tie != Tie::none ? embed : hidden; }
  Index decoder_inputs() const { return embed + (input_feeding ? features() : 0); }
};

struct Seq2Seq : nn::Module<Seq2Seq> {
  using Memory = nn::Attention::Memory;

  /// The decoder between two steps. It has one or more rows for each sentence of a Memory, laid out
  /// as [hypotheses, sentences].
  struct Decoding {
    RecurrentState state;
    Tensor features;  ///< [rows, features]: the last step's result, which `output` makes logits of
    Tensor weights;   ///< [rows, source]: where the last step looked
    FERRY_MEMBERS(state, features, weights);
  };

  struct Encoded {
    Memory memory;
    Decoding start;
  };

  /// What the conditional decoder has more than Luong's.
  struct Conditional {
    nn::Recurrent decoder;  ///< reads the context
    nn::Linear word;        ///< from the last word to the output
    FERRY_MEMBERS(decoder, word);
  };

  /// Both vocabularies begin with `Vocabulary::marks()`. With `pieces`, they hold those.
  Seq2Seq(const Seq2SeqConfig& c, Vocabulary source_words, Vocabulary target_words,
          Subwords pieces = {});

  /// The logits [tokens, vocabulary] of `batch.targets`, each given the true words before it.
  Tensor forward(const PairBatch& batch) const;
  /// The same without teacher forcing: each is given the model's own likeliest words before it.
  Tensor free_running(const PairBatch& batch) const;

  /// Whether `forward` runs all steps at once: nothing that attention finds goes back into the
  /// decoder.
  bool decodes_at_once() const { return !config.input_feeding && !conditional; }

  Encoded encode(const Padded& source) const;
  /// Advances the decoder by one target id for each row.
  Decoding step(const Tensor& ids, const Decoding& last, const Memory& memory) const;

  /// The pairs in the symbols of the two vocabularies: subwords, if the model has them. Throws if
  /// one is too long.
  Pairs split(Pairs pairs) const;

  Seq2SeqConfig config;
  Vocabulary source_vocabulary, target_vocabulary;
  Subwords subwords;
  nn::LookupTable source_embedding, target_embedding;
  nn::Recurrent encoder, decoder;
  nn::Attention attention;
  nn::Dropout embed_dropout, context_dropout, dropout;
  nn::Linear output;
  std::optional<Conditional> conditional;
  /// Makes the decoder's first state of the mean context, where the encoder's last is not used.
  std::optional<nn::Linear> bridge;
  std::optional<nn::LayerNorm> context_norm, output_norm;
  FERRY_MEMBERS(config, source_vocabulary, target_vocabulary, subwords, source_embedding,
                target_embedding, encoder, decoder, attention, embed_dropout, context_dropout,
                dropout, output, conditional, bridge, context_norm, output_norm);

 private:
  Tensor embed(const nn::LookupTable& table, const Tensor& ids) const;
  RecurrentState first_state(const RecurrentState& encoders_last, const Memory& memory) const;
  /// The part of a step that the next one needs. In place of the features it gives what `read_out`
  /// makes them of.
  Decoding advance(const Tensor& words, const Decoding& last, const Memory& memory) const;
  Tensor read_out(const Tensor& context_and_state, const Tensor& words) const;
};

}  // namespace ferry::models
