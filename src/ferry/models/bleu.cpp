#include <ferry/models/bleu.h>

#include <cmath>

namespace ferry::models {
namespace {

using Words = std::vector<std::string_view>;

std::vector<Words> sorted_ngrams(const Words& words, std::size_t order) {
  std::vector<Words> ngrams;
  for (std::size_t at = 0; at + order <= words.size(); ++at) {
    ngrams.emplace_back(words.data() + at, words.data() + at + order);
  }
  std::ranges::sort(ngrams);
  return ngrams;
}

}  // namespace

BleuCounts::BleuCounts(std::span<const std::string> translations, const Sentences& references) {
  if (std::ssize(translations) != references.size()) {
    fail("bleu: there are ", translations.size(), " translations but ", references.size(),
         " references");
  }
  for (Index i = 0; i < references.size(); ++i) {
    const Words given = split_words(translations[i]);
    const Words wanted = references.spell(i);
    reference_length += static_cast<double>(wanted.size());
    for (std::size_t n = 0; n < orders; ++n) {
      const std::vector<Words> ngrams = sorted_ngrams(given, n + 1);
      std::vector<Words> shared;
      std::ranges::set_intersection(ngrams, sorted_ngrams(wanted, n + 1),
                                    std::back_inserter(shared));
      matches[n] += static_cast<double>(shared.size());
      totals[n] += static_cast<double>(ngrams.size());
    }
  }
}

double BleuCounts::score() const {
  if (matches.front() == 0 || totals.back() == 0) return 0;
  double log_score = std::min(0.0, 1 - reference_length / totals.front());  // for brevity
  double smoothed = 1;  // each order without a match counts as half of the one before
  for (std::size_t n = 0; n < orders; ++n) {
    if (matches[n] == 0) smoothed /= 2;
    log_score += std::log((matches[n] > 0 ? matches[n] : smoothed) / totals[n]) / orders;
  }
  return 100 * std::exp(log_score);
}

}  // namespace ferry::models
