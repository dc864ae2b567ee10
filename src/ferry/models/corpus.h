// Text and sentence pairs in memory, at four bytes a symbol. A corpus numbers its symbols itself,
// so it can be read before there is a model, and used with any model.
#pragma once

#include <ferry/models/text.h>
#include <ferry/models/vocabulary.h>

#include <span>

namespace ferry::models {

/// Running text, character by character.
struct Text {
  Text() = default;
  explicit Text(LineReader reader);
  explicit Text(const TextFile& file) : Text(LineReader(file)) {}

  Index size() const { return std::ssize(ids); }
  /// Cuts off the last `count` characters and returns them.
  Text split_off(Index count);
  /// Renumbers the characters as `vocabulary` does. Throws, naming one that it lacks.
  void renumber(const Vocabulary& vocabulary);

  std::string name;
  Vocabulary characters;
  Ids ids;
};

class Sentences {
 public:
  /// Checks and normalizes it as a file's text is. If it throws, there is no new sentence.
  void add(std::string_view sentence);

  Index size() const { return std::ssize(starts_) - 1; }
  std::span<const Id> operator[](Index i) const {
    return {ids_.data() + starts_[i], ids_.data() + starts_[i + 1]};
  }
  /// What its ids stand for. It has no marks.
  const Vocabulary& words() const { return words_; }
  /// The words of a sentence.
  std::vector<std::string_view> spell(Index i) const;

  [[nodiscard]] Sentences select(std::span<const Index> rows) const;
  /// With each word replaced by the words that `pieces_of` gives, which is asked once for each.
  [[nodiscard]] Sentences respelled(
      const std::function<std::vector<std::string>(std::string_view)>& pieces_of) const;
  /// How many each sentence has, with a space before each word. It has no more subwords than that.
  std::vector<Index> characters() const;
  /// How often each of `words()` occurs.
  std::vector<Index> counts() const;
  /// The words that occur at least `min_count` times, the commonest first.
  std::vector<std::string> frequent_words(Index min_count) const;
  /// The marks, and then those words.
  Vocabulary vocabulary(Index min_count = 1) const;

 private:
  friend struct Pairs;
  void remove_last();

  Vocabulary words_;
  Ids ids_;
  std::vector<Index> starts_{0};
};

struct Pairs {
  /// `line` is where the pair is in its file; by default, after the pair before.
  void add(std::string_view source_sentence, std::string_view target_sentence, Index line = 0);
  Index size() const { return source.size(); }
  Index line_of(Index row) const { return row < std::ssize(lines) ? lines[row] : row + 1; }
  [[nodiscard]] Pairs select(std::span<const Index> rows) const;

  std::string name = "the pairs";
  Sentences source{}, target{};
  std::vector<Index> lines{};
};

/// Line N of one file goes with line N of the other.
Pairs read_pairs(const TextFile& source, const TextFile& target);
/// From the first two columns of tab-separated values.
Pairs read_pairs(const TextFile& table);

}  // namespace ferry::models
