#pragma once

#include <ferry/models/seq2seq.h>

namespace ferry::models {

struct BeamOptions {
  Index beam = 5;
  /// A result has at most `length_factor * source + length_margin` tokens, end marks included.
  Index length_factor = 2;
  Index length_margin = 10;
  bool attention = false;  ///< whether to fill in Hypothesis::attention
  /// A score is the log-probability over this power of the length. More favours longer results.
  double length_penalty = 1;
};

struct Hypothesis {
  Ids words;
  double score = 0;  ///< of the words and the end mark; by default, their mean log-probability
  /// For each word and the end mark, its weights on the source's words and end mark.
  std::vector<std::vector<float>> attention;
};

/// Throws if a source of that many tokens is too long to search. `place` begins the message.
void check_searchable(Index tokens, const BeamOptions& options, std::string_view place);

/// For each source, which has no marks, the hypotheses that ended, best first. A sentence is
/// finished when `beam` of them have. Many threads may search with one model at once.
std::vector<std::vector<Hypothesis>> beam_search(const Seq2Seq& model, std::span<const Ids> sources,
                                                 const BeamOptions& options = {});

}  // namespace ferry::models
