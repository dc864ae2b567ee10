// Shares batches and validation out among the ranks.
#pragma once

#include <ferry/models/evaluate.h>

namespace ferry::models {

/// This rank's share of the rows. They are dealt like cards, so that ranks get like lengths.
std::vector<Index> dealt(std::span<const Index> rows);

// All ranks must call these.

/// The total loss of `evaluate`.
double shared_loss(const CharRnn& model, Text text);
double shared_loss(const Seq2Seq& model, const Pairs& pairs);
/// That of the model's translations.
double shared_bleu(const Seq2Seq& model, const Pairs& pairs, const TranslateOptions& options);

}  // namespace ferry::models
