#include <ferry/core/limits.h>
#include <ferry/models/subwords.h>
#include <ferry/models/subwords_check.h>
#include <sentencepiece_trainer.h>

#include <map>
#include <set>

namespace ferry::models {
namespace {

constexpr std::string_view word_start = "\u2581";
/// Stands for a U+2581 that is in the text itself. No word has a no-break space of its own.
constexpr std::string_view escape = "\u00A0";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    result += character == from ? to : character;
  }
  return result;
}

void add_characters(std::set<std::string>& characters, std::string_view text) {
  while (!text.empty()) characters.emplace(take_character(text));
}

void check(const sentencepiece::util::Status& status, std::string_view problem) {
  if (!status.ok()) fail(problem, " (SentencePiece says: ", status.message(), ")");
}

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

/// The longest start of `text` that is in the vocabulary, or else its first character.
std::string_view longest_known(std::string_view text, const Vocabulary& vocabulary) {
  constexpr int longest_piece = 16;  // characters; SentencePiece's limit
  std::string_view rest = text;
  std::string_view longest = take_character(rest);
  for (int length = 1; length < longest_piece && !rest.empty(); ++length) {
    take_character(rest);
    const std::string_view start = text.substr(0, text.size() - rest.size());
    if (vocabulary.word_id(start) != unknown_id) longest = start;
  }
  return longest;
}

}  // namespace

struct Subwords::Model : sentencepiece::SentencePieceProcessor {};

Subwords::Subwords(std::string_view bytes) {
  check_plain_merges(bytes);
  auto model = std::make_shared<Model>();
  check(model->LoadFromSerializedProto(bytes), "its subwords are damaged");
  model_ = std::move(model);
}

Subwords Subwords::learn(const Pairs& pairs, Index count) {
  if (count < 1) fail("subwords: there must be at least 1, not ", count);
  limits::check(count, limits::subwords, "subwords: their number");
  WordCounts counts;
  for (const Sentences* side : {&pairs.source, &pairs.target}) {
    const std::vector<Index> uses = side->counts();
    for (Id id = 0; id < std::ssize(uses); ++id) {
      if (uses[id] == 0) continue;
      const std::string word = replaced(side->words()[id], word_start, escape);
      for (std::string_view rest = word; !rest.empty();) counts[take_chunk(rest)] += uses[id];
    }
  }
  std::set<std::string> characters{std::string(word_start)};
  for (const std::string& word : counts | std::views::keys) add_characters(characters, word);
  const Index fewest = std::ssize(characters) + 1;  // with SentencePiece's <unk>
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
  check(sentencepiece::SentencePieceTrainer::Train(options, &words, &bytes),
        "cannot learn subwords from " + pairs.name);
  return Subwords(bytes);
}

Index Subwords::size() const { return model_ ? model_->GetPieceSize() : 0; }

std::string Subwords::serialized() const { return model_ ? model_->serialized_model_proto() : ""; }

std::vector<std::string> Subwords::merged(std::string_view word) const {
  std::vector<std::string> pieces;
  check(model_->Encode(replaced(word, word_start, escape), &pieces), "cannot split a word");
  return pieces;
}

std::vector<std::string> Subwords::symbols_for(const Sentences& sentences, Index min_count) const {
  if (!model_) return sentences.frequent_words(min_count);
  const Sentences pieces =
      sentences.respelled([this](std::string_view word) { return merged(word); });
  std::vector<std::string> symbols = pieces.frequent_words(min_count);
  // Characters that the merges never saw come as one run, which is no piece.
  std::erase_if(symbols, [this](const std::string& piece) {
    return model_->IsUnknown(model_->PieceToId(piece));
  });
  std::set<std::string> characters;
  for (const std::string& piece : pieces.frequent_words(1)) add_characters(characters, piece);
  for (const std::string& symbol : symbols) characters.erase(symbol);
  symbols.insert(symbols.end(), characters.begin(), characters.end());
  return symbols;
}

std::vector<std::string> Subwords::split(std::string_view word,
                                         const Vocabulary& vocabulary) const {
  if (!model_) return {std::string(word)};
  std::vector<std::string> pieces;
  for (const std::string& piece : merged(word)) {
    for (std::string_view rest = piece; !rest.empty(); rest.remove_prefix(pieces.back().size())) {
      pieces.emplace_back(longest_known(rest, vocabulary));
    }
  }
  return pieces;
}

Sentences Subwords::split(Sentences sentences, const Vocabulary& vocabulary) const {
  if (!model_) return sentences;
  return sentences.respelled([&](std::string_view word) { return split(word, vocabulary); });
}

std::string Subwords::join(std::span<const Id> pieces, const Vocabulary& vocabulary) const {
  std::string text;
  const auto separate = [&text] {
    if (!text.empty() && !text.ends_with(' ')) text += ' ';
  };
  for (const Id id : pieces) {
    std::string_view piece = vocabulary[id];
    if (!model_) {
      separate();
      text += piece;
      continue;
    }
    if (piece.starts_with(word_start)) {
      separate();
      piece.remove_prefix(word_start.size());
    }
    text += replaced(piece, escape, word_start);
  }
  if (text.ends_with(' ')) text.pop_back();
  return text;
}

}  // namespace ferry::models
