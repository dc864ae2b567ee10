#include <ferry/models/translate.h>

namespace ferry::models {
namespace {

constexpr Index batches_to_sort = 64;
constexpr std::size_t most_bytes_to_sort = 32 << 20;
/// This bounds the memory of a search with a very wide beam, or one that keeps its attention.
Index most_rows(const BeamOptions& options) { return options.attention ? 256 : 4096; }

/// Gives the symbols of the next line. Unless it is told to wait, it may give none for now.
using Lines = std::function<std::optional<std::vector<std::string>>(bool wait)>;

std::vector<std::string> symbols_of(const Seq2Seq& model,
                                    const std::vector<std::string_view>& words,
                                    const BeamOptions& options, std::string_view place) {
  std::vector<std::string> symbols;
  for (const std::string_view word : words) {
    symbols.append_range(model.subwords.split(word, model.source_vocabulary));
  }
  check_searchable(std::ssize(symbols), options, place);
  return symbols;
}

/// Up to `count` lines that have arrived. A fault in one is kept until those before it are
/// answered.
std::vector<Translation> arrived(const Lines& next, Index first_line, Index count,
                                 std::exception_ptr& fault) {
  std::vector<Translation> lines;
  try {
    for (std::size_t bytes = 0; std::ssize(lines) < count && bytes < most_bytes_to_sort;) {
      auto words = next(lines.empty());
      if (!words) break;
      for (const std::string& word : *words) bytes += sizeof(std::string) + word.size();
      const bool blank = words->empty();
      lines.push_back({first_line + std::ssize(lines), std::move(*words),
                       std::vector<Hypothesis>(blank ? 1 : 0)});
    }
  } catch (const Error&) {
    fault = std::current_exception();
  }
  return lines;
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
  const Index batch = std::clamp<Index>(
      most_rows(options.search) / std::max<Index>(options.search.beam, 1), 1, options.batch);
  std::exception_ptr fault;
  for (Index count = 0; !fault;) {
    std::vector<Translation> lines = arrived(next, count + 1, batch * batches_to_sort, fault);
    if (lines.empty()) break;
    count += std::ssize(lines);

    std::vector<Index> worded = positions(std::ssize(lines));
    std::erase_if(worded, [&](Index i) { return lines[i].source.empty(); });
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
      sink(std::exchange(lines[i], {}));  // its attention can take many megabytes
    }
  }
  if (fault) std::rethrow_exception(fault);
}

}  // namespace

void translate(const Seq2Seq& model, LineReader& input, const TranslateOptions& options,
               const TranslationSink& sink) {
  const auto next = [&](bool wait) -> std::optional<std::vector<std::string>> {
    const auto line = wait || input.ready() ? input.next() : std::nullopt;
    if (!line) return {};
    return symbols_of(model, split_words(*line), options.search,
                      text_of(input.name(), ", line ", input.line()));
  };
  translate_lines(model, next, options, sink);
}

std::vector<std::string> translate(const Seq2Seq& model, const Sentences& sentences,
                                   const TranslateOptions& options) {
  Index given = 0;
  const auto next = [&](bool) -> std::optional<std::vector<std::string>> {
    if (given == sentences.size()) return {};
    const auto words = sentences.spell(given++);
    return symbols_of(model, words, options.search, text_of("sentence ", given));
  };
  std::vector<std::string> best;
  translate_lines(model, next, options, [&](const Translation& translation) {
    best.push_back(spell(model, translation.hypotheses.front()));
  });
  return best;
}

std::string translate(const Seq2Seq& model, std::string_view sentence, const BeamOptions& search) {
  Sentences one;
  one.add(sentence);
  return translate(model, one, {search}).front();
}

std::string spell(const Seq2Seq& model, const Hypothesis& hypothesis) {
  return model.subwords.join(hypothesis.words, model.target_vocabulary);
}

}  // namespace ferry::models
