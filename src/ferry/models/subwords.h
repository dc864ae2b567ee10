// Words as pieces, so that a small vocabulary can spell any of them.
#pragma once

#include <ferry/models/corpus.h>

namespace ferry::models {

class Merges;

/// A SentencePiece model of byte-pair merges. A word's first piece begins with U+2581, and joining
/// the pieces gives back the words exactly. Many threads may use one at once.
class Subwords {
 public:
  /// None: each word is its own only piece.
  Subwords() = default;
  /// From what `serialized` gave.
  explicit Subwords(std::string_view bytes);
  /// Learns `count` pieces from both sides together: fewer if the words run out of merges, and more
  /// if they have more characters than that. Only the first 16 KiB of a sentence's words count. The
  /// same pairs always give the same pieces.
  static Subwords learn(const Pairs& pairs, Index count);

  explicit operator bool() const { return model_ != nullptr; }
  Index size() const;
  /// As SentencePiece's own tools read it.
  std::string serialized() const;

  /// What a vocabulary for these sentences needs: the pieces that occur `min_count` times, the
  /// commonest first. With subwords, all their characters follow, which spell the rest.
  std::vector<std::string> symbols_for(const Sentences& sentences, Index min_count) const;

  /// The pieces of a word. One that `vocabulary` lacks is cut into the longest that it has, or else
  /// into characters.
  std::vector<std::string> split(std::string_view word, const Vocabulary& vocabulary) const;
  Sentences split(Sentences sentences, const Vocabulary& vocabulary) const;
  /// The words that these pieces spell, with a space between them.
  std::string join(std::span<const Id> pieces, const Vocabulary& vocabulary) const;

 private:
  static std::string escaped(std::string_view word);
  std::vector<std::string> merged(std::string_view word) const;

  std::shared_ptr<const Merges> model_;
};

}  // namespace ferry::models

template <>
inline constexpr bool ferry::holds_no_tensors<ferry::models::Subwords> = true;
