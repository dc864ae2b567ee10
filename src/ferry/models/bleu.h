#pragma once

#include <ferry/models/corpus.h>

namespace ferry::models {

/// What BLEU is computed from. Those of the parts of a corpus add up.
struct BleuCounts {
  static constexpr std::size_t orders = 4;

  BleuCounts(std::span<const std::string> translations, const Sentences& references);
  double score() const;

  std::vector<double> matches = std::vector<double>(orders), totals = matches;
  double reference_length = 0;
};

/// Corpus BLEU from 0 to 100, as sacreBLEU computes it with `--tokenize none`.
inline double bleu(std::span<const std::string> translations, const Sentences& references) {
  return BleuCounts(translations, references).score();
}

}  // namespace ferry::models
