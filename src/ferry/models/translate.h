// From lines of text to their translations.
#pragma once

#include <ferry/models/beam_search.h>

namespace ferry::models {

struct TranslateOptions {
  BeamOptions search{};
  Index batch = 32;  ///< the most sentences to search at once; it does not change the results
};

struct Translation {
  Index line;                          ///< from 1
  std::vector<std::string> source;     ///< its words, or subwords if the model has them
  std::vector<Hypothesis> hypotheses;  ///< best first; a blank line has a single, empty one
};

using TranslationSink = std::function<void(const Translation&)>;

/// Hands each line's translation to `sink`, in order. Lines that have already arrived are sorted by
/// length and searched together, but none is held back to wait for more.
void translate(const Seq2Seq& model, LineReader& input, const TranslateOptions& options,
               const TranslationSink& sink);

/// The best translation of each sentence.
std::vector<std::string> translate(const Seq2Seq& model, const Sentences& sentences,
                                   const TranslateOptions& options = {});

/// The best translation of one sentence.
std::string translate(const Seq2Seq& model, std::string_view sentence,
                      const BeamOptions& search = {});

/// The words, with a space between them. Subwords are joined.
std::string spell(const Seq2Seq& model, const Hypothesis& hypothesis);

}  // namespace ferry::models
