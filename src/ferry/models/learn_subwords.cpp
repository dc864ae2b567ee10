// The only use of SentencePiece.
#include <ferry/core/limits.h>
#include <ferry/models/subwords.h>
#include <sentencepiece_trainer.h>

#include <map>
#include <ranges>
#include <set>

namespace ferry::models {
namespace {

/// The trainer skips long words, and a language without spaces has no others.
std::string take_chunk(std::string_view& word) {
  constexpr std::size_t most_bytes = 1024;
  std::string chunk;
  while (!word.empty() && chunk.size() < most_bytes) chunk += take_character(word);
  return chunk;
}

using WordCounts = std::map<std::string, Index>;

/// Merges never cross a space, so the trainer needs each word only once, with its count.
class CountedWords final : public sentencepiece::SentenceIterator {
 public:
  explicit CountedWords(const WordCounts& counts) {
    for (const auto& [word, count] : counts) rows_.push_back(text_of(word, '\t', count));
  }

  bool done() const override { return next_ == rows_.size(); }
  void Next() override { ++next_; }
  const std::string& value() const override { return rows_[next_]; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  std::vector<std::string> rows_;
  std::size_t next_ = 0;
};

}  // namespace

Subwords Subwords::learn(const Pairs& pairs, Index count) {
  if (count < 1) fail("subwords: there must be at least 1, not ", count);
  limits::check(count, limits::subwords, "subwords: their number");
  WordCounts counts;
  for (const Sentences* side : {&pairs.source, &pairs.target}) {
    const std::vector<Index> uses = side->counts();
    for (Id id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] == 0) continue;
      const std::string word = escaped(side->words()[id]);
      for (std::string_view rest = word; !rest.empty();) counts[take_chunk(rest)] += uses[id];
    }
  }
  std::set<std::string_view> characters;
  for (std::string_view word : counts | std::views::keys) {
    while (!word.empty()) characters.insert(take_character(word));
  }
  const Index fewest = std::ssize(characters) + 2;  // with the start of a word, and <unk>
  const Index pieces = std::max(count, fewest);

  const std::unordered_map<std::string, std::string> options{
      {"model_type", "bpe"},
      {"input_format", "tsv"},
      {"vocab_size", text_of(pieces)},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"normalization_rule_name", "identity"},
      {"bos_id", "-1"},
      {"eos_id", "-1"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  CountedWords words(counts);
  std::string bytes;
  const auto status = sentencepiece::SentencePieceTrainer::Train(options, &words, &bytes);
  if (!status.ok()) {
    fail("cannot learn subwords from ", pairs.name, " (SentencePiece says: ", status.message(),
         ")");
  }
  return Subwords(bytes);
}

}  // namespace ferry::models
