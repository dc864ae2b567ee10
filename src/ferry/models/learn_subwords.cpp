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
constexpr Index chunk_bytes = 1024;
/// Of each sentence. The trainer takes seconds for a megabyte of words that never repeat.
constexpr Index counted_bytes = 16 << 10;

/// Up to the end of the character that the last of them is in.
std::string_view take_bytes(std::string_view& text, Index count) {
  const std::string_view all = text;
  while (!text.empty() && std::ssize(all) - std::ssize(text) < count) take_character(text);
  return all.substr(0, all.size() - text.size());
}

/// Calls `add(word, uses)` for the words in the counted part of the sentences.
void count_words(const Sentences& sentences, const auto& add) {
  std::vector<Index> uses(sentences.words().size());
  for (Index row = 0; row < sentences.size(); ++row) {
    Index room = counted_bytes;
    for (const Id id : sentences[row]) {
      std::string_view word = sentences.words()[id];
      if (std::ssize(word) > room) {
        add(take_bytes(word, room), 1);
        break;
      }
      room -= std::ssize(word);
      ++uses[id];
    }
  }
  for (Id id = 0; id < std::ssize(uses); ++id) {
    if (uses[id] > 0) add(sentences.words()[id], uses[id]);
  }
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
  const auto add = [&counts](std::string_view word, Index uses) {
    const std::string spelled = escaped(word);
    for (std::string_view rest = spelled; !rest.empty();)
      counts[std::string(take_bytes(rest, chunk_bytes))] += uses;
  };
  for (const Sentences* side : {&pairs.source, &pairs.target}) count_words(*side, add);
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
