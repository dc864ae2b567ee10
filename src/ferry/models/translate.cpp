#include <ferry/models/translate.h>

namespace ferry::models {
namespace {

constexpr Index batches_to_sort = 64;
/// This bounds the memory of a search with a very wide beam.
constexpr Index most_rows = 4096;

/// Gives the symbols of the next line. Unless it is told to wait, it may give none for now.
using Lines = std::function<std::optional<std::vector<std::string>>(bool wait)>;

std::vector<std::string> symbols_of(const Seq2Seq& model,
                                    const std::vector<std::string_view>& words) {
  std::vector<std::string> symbols;
  for (const std::string_view word : words) {
    std::ranges::move(model.subwords.split(word, model.source_vocabulary),
                      std::back_inserter(symbols));
  }
  return symbols;
}

void search(const Seq2Seq& model, std::vector<Translation>& lines, std::span<const Index> group,
            const BeamOptions& options) {
  std::vector<Ids> sources;
  for (const Index i : group) {
    Ids& ids = sources.emplace_back();
    for (const std::string& word : lines[i].source) {
      ids.push_back(model.source_vocabulary.word_id(word));
    }
  }
  auto results = beam_search(model, sources, options);
  for (std::size_t k = 0; k < group.size(); ++k) lines[group[k]].hypotheses = std::move(results[k]);
}

void translate_lines(const Seq2Seq& model, const Lines& next, const TranslateOptions& options,
                     const TranslationSink& sink) {
  if (options.batch < 1) fail("translate: the batch must be at least 1, not ", options.batch);
  const Index batch =
      std::clamp<Index>(most_rows / std::max<Index>(options.search.beam, 1), 1, options.batch);
  for (Index count = 0;;) {
    std::vector<Translation> lines;
    std::vector<Index> worded;
    while (std::ssize(lines) < batch * batches_to_sort) {
      auto words = next(lines.empty());
      if (!words) break;
      const bool blank = words->empty();
      if (!blank) worded.push_back(std::ssize(lines));
      lines.push_back({++count, std::move(*words), std::vector<Hypothesis>(blank ? 1 : 0)});
    }
    if (lines.empty()) return;

    const Groups groups = group_by_length(
        worded, [&](Index i) { return std::pair<Index, Index>(lines[i].source.size(), 0); },
        {batch, batch * long_sentence});
    std::vector<std::span<const Index>> group_of(lines.size());
    for (const auto& group : groups) {
      for (const Index i : group) group_of[i] = group;
    }
    // The batch that holds the earliest line goes first, so that output starts at once.
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (lines[i].hypotheses.empty()) search(model, lines, group_of[i], options.search);
      sink(lines[i]);
    }
  }
}

}  // namespace

void translate(const Seq2Seq& model, LineReader& input, const TranslateOptions& options,
               const TranslationSink& sink) {
  const auto next = [&](bool wait) {
    const auto line = wait || input.ready() ? input.next() : std::nullopt;
    return line ? std::optional(symbols_of(model, split_words(*line))) : std::nullopt;
  };
  translate_lines(model, next, options, sink);
}

std::vector<std::string> translate(const Seq2Seq& model, const Sentences& sentences,
                                   const TranslateOptions& options) {
  Index given = 0;
  const auto next = [&](bool) {
    return given < sentences.size() ? std::optional(symbols_of(model, sentences.spell(given++)))
                                    : std::nullopt;
  };
  std::vector<std::string> best;
  translate_lines(model, next, options, [&](const Translation& translation) {
    best.push_back(spell(model, translation.hypotheses.front()));
  });
  return best;
}

std::string spell(const Seq2Seq& model, const Hypothesis& hypothesis) {
  return model.subwords.join(hypothesis.words, model.target_vocabulary);
}

}  // namespace ferry::models
