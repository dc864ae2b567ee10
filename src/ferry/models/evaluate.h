// How well a model predicts or translates given text.
#pragma once

#include <ferry/models/bleu.h>
#include <ferry/models/model.h>
#include <ferry/models/translate.h>

namespace ferry::models {

/// Surprise in nats, summed over tokens.
struct Surprise {
  double nats = 0;
  Index tokens = 0;

  /// The mean for a token; 0 if there is none.
  double loss() const { return tokens > 0 ? nats / static_cast<double>(tokens) : 0; }
  void add(double token_nats) {
    nats += token_nats;
    ++tokens;
  }
};

struct Evaluation {
  Surprise total;
  /// For each line of a text, its newline included, or for each pair.
  std::vector<Surprise> lines;
};

/// Every character but the first, each predicted from all before it.
Evaluation evaluate(const CharRnn& model, Text text);
/// Every target word, or subword if the model has them, and end mark.
Evaluation evaluate(const Seq2Seq& model, Pairs pairs);

/// In nats, for each row of the logits.
std::vector<double> surprise_at(const Tensor& logits, const Tensor& targets);

/// The state after a text of any length. `see(at, logits)` gets the logits [steps, vocabulary] of
/// each chunk, with the chunk's position.
RecurrentState read_in_chunks(const CharRnn& model, std::span<const Id> ids,
                              const std::function<void(Index, const Tensor&)>& see = {},
                              RecurrentState state = {});

/// The share of the words that a model with this vocabulary reads as <unk>.
double unknown_share(const Sentences& sentences, const Vocabulary& vocabulary);

}  // namespace ferry::models
