#pragma once

#include <ferry/core/error.h>
#include <ferry/core/traverse.h>

#include <array>
#include <optional>
#include <ranges>
#include <string>
#include <unordered_map>
#include <vector>

namespace ferry::models {

using Id = std::int32_t;
using Ids = std::vector<Id>;

/// The marks that begin every vocabulary of words.
enum Mark : Id { pad_id, unknown_id, start_id, end_id, mark_count };

/// Characters or words, numbered from 0.
class Vocabulary {
 public:
  Vocabulary() = default;
  /// A symbol that is listed twice is known by its later id.
  explicit Vocabulary(std::vector<std::string> symbols) : symbols_(std::move(symbols)) {
    ids_.reserve(symbols_.size());
    for (Id id = 0; id < size(); ++id) ids_[symbols_[id]] = id;
  }
  /// The start of a vocabulary of words.
  static Vocabulary marks() {
    return Vocabulary(std::vector<std::string>(mark_names.begin(), mark_names.end()));
  }

  /// A list of the symbols, for a file's metadata.
  std::string to_json() const;
  static Vocabulary from_json(std::string_view text);

  Index size() const { return std::ssize(symbols_); }
  bool has_marks() const {
    return size() >= mark_count &&
           std::equal(mark_names.begin(), mark_names.end(), symbols_.begin());
  }
  const std::string& operator[](Index id) const {
    if (id < 0 || id >= size())
      fail("Vocabulary: there is no id ", id, " among ", size(), " symbols");
    return symbols_[id];
  }
  const std::vector<std::string>& symbols() const { return symbols_; }

  std::optional<Id> find(std::string_view symbol) const {
    const auto found = ids_.find(symbol);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The id that a word in a text is read as. Text cannot spell a mark: "</s>" is an unknown word.
  Id word_id(std::string_view word) const {
    const Id id = find(word).value_or(unknown_id);
    if (id >= mark_count) return id;
    if (!has_marks()) {
      fail("word_id: the vocabulary has no <unk>; start it from Vocabulary::marks(), or use find");
    }
    return unknown_id;
  }

  /// The same for each of a range of words.
  template <std::ranges::input_range Words>
  Ids word_ids(Words&& words) const {
    Ids ids;
    for (const auto& word : words) ids.push_back(word_id(word));
    return ids;
  }

  /// The symbol's id, which is the next free one if it is new.
  Id add(std::string_view symbol) {
    if (const auto known = find(symbol)) return *known;
    const auto id = static_cast<Id>(size());
    ids_.emplace(symbols_.emplace_back(symbol), id);
    return id;
  }

 private:
  static constexpr std::array<const char*, mark_count> mark_names{"<pad>", "<unk>", "<s>", "</s>"};

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string> symbols_;
  std::unordered_map<std::string, Id, Hash, std::equal_to<>> ids_;
};

}  // namespace ferry::models

template <>
inline constexpr bool ferry::holds_no_tensors<ferry::models::Vocabulary> = true;
