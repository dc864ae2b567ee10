#include <ferry/core/error.h>
#include <ferry/models/corpus.h>

#include <numeric>

namespace ferry::models {
namespace {

std::string cleaned(std::string_view word, Index sentence) {
  const auto is_plain = [](char byte) { return byte > ' ' && byte <= '~'; };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  return LineReader::of(word, text_of("sentence ", sentence + 1)).rest();
}

}  // namespace

Text::Text(LineReader reader) : name(reader.name()) {
  while (const auto line = reader.next_with_end()) {
    for (std::string_view rest = *line; !rest.empty();) {
      ids.push_back(characters.add(take_character(rest)));
    }
  }
}

Text Text::split_off(Index count) {
  Text end;
  end.name = "the end of " + name;
  end.characters = characters;
  end.ids.assign(ids.end() - std::clamp<Index>(count, 0, size()), ids.end());
  ids.resize(size() - end.size());
  return end;
}

void Text::renumber(const Vocabulary& vocabulary) {
  Ids table;
  for (const std::string& character : characters.symbols()) {
    table.push_back(vocabulary.find(character).value_or(-1));
  }
  const auto unknown = std::ranges::find(ids, -1, [&](Id id) { return table[id]; });
  if (unknown != ids.end()) {
    const Index line = 1 + std::count(ids.begin(), unknown, characters.find("\n").value_or(-1));
    fail(name, ", line ", line, ": the model was never trained on the character ",
         describe_character(characters[*unknown]));
  }
  characters = vocabulary;
  for (Id& id : ids) id = table[id];
}

void Sentences::add(std::string_view sentence) {
  // A word that is known has been through the reader, which most words therefore skip.
  Ids ids;
  for (const std::string_view word : split_words(sentence)) {
    if (const auto known = words_.find(word)) {
      ids.push_back(*known);
    } else if (const std::string clean = cleaned(word, size()); !clean.empty()) {
      ids.push_back(words_.add(clean));
    }
  }
  ids_.append_range(ids);
  starts_.push_back(std::ssize(ids_));
}

void Sentences::remove_last() {
  starts_.pop_back();
  ids_.resize(starts_.back());
}

std::vector<std::string_view> Sentences::spell(Index i) const {
  std::vector<std::string_view> spelled;
  for (const Id id : (*this)[i]) spelled.emplace_back(words_[id]);
  return spelled;
}

Sentences Sentences::select(std::span<const Index> rows) const {
  Sentences chosen;
  chosen.words_ = words_;
  for (const Index row : rows) {
    const auto sentence = (*this)[row];
    chosen.ids_.append_range(sentence);
    chosen.starts_.push_back(std::ssize(chosen.ids_));
  }
  return chosen;
}

Sentences Sentences::respelled(
    const std::function<std::vector<std::string>(std::string_view)>& pieces_of) const {
  Sentences result;
  std::vector<Ids> spellings(words_.size());
  for (Index row = 0; row < size(); ++row) {
    for (const Id word : (*this)[row]) {
      Ids& pieces = spellings[word];
      if (pieces.empty()) {
        for (const std::string& piece : pieces_of(words_[word])) {
          pieces.push_back(result.words_.add(piece));
        }
      }
      result.ids_.append_range(pieces);
    }
    result.starts_.push_back(std::ssize(result.ids_));
  }
  return result;
}

std::vector<Index> Sentences::characters() const {
  std::vector<Index> of_word;
  for (std::string_view word : words_.symbols()) {
    for (of_word.push_back(1); !word.empty(); ++of_word.back()) take_character(word);
  }
  std::vector<Index> sums(size());
  for (Index i = 0; i < size(); ++i) {
    for (const Id word : (*this)[i]) sums[i] += of_word[word];
  }
  return sums;
}

std::vector<Index> Sentences::counts() const {
  std::vector<Index> counts(words_.size());
  for (const Id id : ids_) ++counts[id];
  return counts;
}

std::vector<std::string> Sentences::frequent_words(Index min_count) const {
  const std::vector<Index> counts = this->counts();
  Ids order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](Id id) { return counts[id] < min_count; });
  std::ranges::sort(order, {},
                    [&](Id id) { return std::pair(-counts[id], std::string_view(words_[id])); });
  std::vector<std::string> frequent;
  frequent.reserve(order.size());
  for (const Id id : order) frequent.push_back(words_[id]);
  return frequent;
}

Vocabulary Sentences::vocabulary(Index min_count) const {
  Vocabulary known = Vocabulary::marks();
  for (const std::string& word : frequent_words(min_count)) known.add(word);
  return known;
}

void Pairs::add(std::string_view source_sentence, std::string_view target_sentence, Index line) {
  source.add(source_sentence);
  try {
    target.add(target_sentence);
  } catch (...) {
    source.remove_last();
    throw;
  }
  lines.push_back(line > 0 ? line : lines.empty() ? 1 : lines.back() + 1);
}

Pairs Pairs::select(std::span<const Index> rows) const {
  Pairs chosen{name, source.select(rows), target.select(rows)};
  for (const Index row : rows) chosen.lines.push_back(lines[row]);
  return chosen;
}

}  // namespace ferry::models
