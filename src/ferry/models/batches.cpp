#include <ferry/core/limits.h>
#include <ferry/distributed/ranks.h>
#include <ferry/models/batches.h>
#include <ferry/ops/create.h>

#include <numeric>

namespace ferry::models {
namespace {

/// The sentences in `order`, each after a start mark or before an end mark.
Padded padded(std::span<const Ids> sentences, std::span<const Index> order, Mark mark) {
  if (order.empty()) fail("a batch needs at least one sentence");
  std::vector<Index> lengths;
  for (const Index i : order) lengths.push_back(std::ssize(sentences[i]) + 1);
  const Shape shape{std::ranges::max(lengths), std::ssize(order)};
  std::vector<Index> ids(shape.count(), pad_id);
  for (Index column = 0; column < shape[1]; ++column) {
    Index t = 0;
    const auto put = [&](Index id) { ids[t++ * shape[1] + column] = id; };
    if (mark == start_id) put(mark);
    std::ranges::for_each(sentences[order[column]], put);
    if (mark == end_id) put(mark);
  }
  return {tensor(ids, shape), std::move(lengths)};
}

Ids ids_in(const Vocabulary& vocabulary, const Sentences& sentences) {
  Ids table;
  for (const std::string& word : sentences.words().symbols()) {
    table.push_back(vocabulary.word_id(word));
  }
  return table;
}

std::vector<Ids> renumbered(const Sentences& sentences, std::span<const Index> rows,
                            const Ids& table) {
  std::vector<Ids> result;
  for (const Index row : rows) {
    Ids& ids = result.emplace_back(sentences[row].begin(), sentences[row].end());
    for (Id& id : ids) id = table[id];
  }
  return result;
}

void check_pair(const Pairs& pairs, Index row, Index source, Index target, Index largest_product,
                std::string_view unit) {
  const Index line = pairs.line_of(row);
  limits::check(std::max(source, target), limits::sentence_tokens, pairs.name, ", line ", line,
                ": the number of ", unit);
  limits::check(source * target, largest_product, pairs.name, ", line ", line,
                ": the product of its ", source, " and ", target, ' ', unit);
}

}  // namespace

std::vector<Index> positions(Index count) {
  std::vector<Index> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Padded Padded::sources(std::span<const Ids> sentences) {
  return padded(sentences, positions(std::ssize(sentences)), end_id);
}

PairBatch PairBatch::of(std::span<const Ids> sources, std::span<const Ids> targets) {
  if (sources.size() != targets.size()) {
    fail("a batch has ", sources.size(), " sources but ", targets.size(), " targets");
  }
  std::vector<Index> order = positions(std::ssize(targets));
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(-std::ssize(targets[i]), i); });
  PairBatch batch{padded(sources, order, end_id), padded(targets, order, start_id), {}, {}};

  std::vector<Index> expected;
  for (std::size_t t = 0; t <= targets[order.front()].size(); ++t) {
    for (const Index i : order) {
      if (t > targets[i].size()) break;
      expected.push_back(t < targets[i].size() ? targets[i][t] : end_id);
      batch.owners.push_back(i);
    }
  }
  batch.targets = tensor(expected);
  return batch;
}

void check_lengths(const Pairs& pairs, Index first) {
  for (Index row = first; row < pairs.size(); ++row) {
    check_pair(pairs, row, std::ssize(pairs.source[row]), std::ssize(pairs.target[row]),
               limits::attention_weights, "tokens");
  }
}

void check_characters(const Pairs& pairs) {
  const std::vector<Index> sources = pairs.source.characters();
  const std::vector<Index> targets = pairs.target.characters();
  for (Index row = 0; row < pairs.size(); ++row) {
    check_pair(pairs, row, sources[row], targets[row], limits::character_weights,
               "characters to cut into subwords");
  }
}

PairEncoder::PairEncoder(const Pairs& pairs, const Vocabulary& source_words,
                         const Vocabulary& target_words)
    : pairs_(&pairs),
      source_ids_(ids_in(source_words, pairs.source)),
      target_ids_(ids_in(target_words, pairs.target)) {}

PairBatch PairEncoder::batch(std::span<const Index> rows) const {
  return PairBatch::of(renumbered(pairs_->source, rows, source_ids_),
                       renumbered(pairs_->target, rows, target_ids_));
}

Groups group_by_length(std::span<const Index> items, const LengthsOf& lengths_of,
                       BatchLimits limits) {
  if (limits.sentences < 0 || limits.tokens < 0) fail("a batch's limits cannot be negative");
  std::vector<Index> places = positions(std::ssize(items));
  std::ranges::sort(places, {},
                    [&](Index place) { return std::pair(lengths_of(items[place]), place); });
  Groups groups;
  Index widest = 0;
  for (const Index place : places) {
    const Index item = items[place];
    const auto [source, target] = lengths_of(item);
    const Index width = std::max(source, target) + 1;
    widest = std::max(widest, width);
    const Index size = groups.empty() ? 0 : std::ssize(groups.back());
    if (size == 0 || size == limits.sentences ||
        (limits.tokens > 0 && widest * (size + 1) > limits.tokens)) {
      groups.emplace_back();
      widest = width;
    }
    groups.back().push_back(item);
  }
  return groups;
}

Groups group_by_length(const Pairs& pairs, BatchLimits limits, Generator* shuffler) {
  std::vector<Index> rows = positions(pairs.size());
  if (shuffler) std::ranges::shuffle(rows, *shuffler);
  const auto lengths_of = [&pairs](Index row) {
    return std::pair<Index, Index>(pairs.source[row].size(), pairs.target[row].size());
  };
  Groups groups = group_by_length(rows, lengths_of, limits);
  if (shuffler) std::ranges::shuffle(groups, *shuffler);
  return groups;
}

}  // namespace ferry::models
