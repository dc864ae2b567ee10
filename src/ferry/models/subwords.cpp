#include <ferry/models/merges.h>
#include <ferry/models/subwords.h>

#include <set>

namespace ferry::models {
namespace {

constexpr std::string_view word_start = "\u2581";
/// Stands for a U+2581 that is in the text itself. No word has a no-break space of its own.
constexpr std::string_view escape = "\u00A0";
constexpr int longest_piece = 16;  // characters; SentencePiece's limit

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    result += character == from ? to : character;
  }
  return result;
}

/// The longest start of `text` that is in the vocabulary, or else its first character.
std::string_view longest_known(std::string_view text, const Vocabulary& vocabulary) {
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

Subwords::Subwords(std::string_view bytes) : model_(std::make_shared<Merges>(bytes)) {}

Index Subwords::size() const { return model_ ? model_->size() : 0; }

std::string Subwords::serialized() const { return model_ ? model_->serialized() : ""; }

std::vector<std::string> Subwords::merged(std::string_view word) const {
  if (word.empty()) return {};
  return model_->apply(std::string(word_start) + escaped(word));
}

std::string Subwords::escaped(std::string_view word) { return replaced(word, word_start, escape); }

std::vector<std::string> Subwords::symbols_for(const Sentences& sentences, Index min_count) const {
  if (!model_) return sentences.frequent_words(min_count);
  const Sentences pieces =
      sentences.respelled([this](std::string_view word) { return merged(word); });
  std::vector<std::string> symbols = pieces.frequent_words(min_count);
  std::erase_if(symbols, [this](const std::string& piece) { return !model_->has(piece); });
  std::set<std::string> characters;
  for (const std::string& piece : pieces.frequent_words(1)) {
    for (std::string_view rest = piece; !rest.empty();) characters.emplace(take_character(rest));
  }
  for (const std::string& symbol : symbols) characters.erase(symbol);
  symbols.append_range(characters);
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
