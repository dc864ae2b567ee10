#include <ferry/models/evaluate.h>

namespace ferry::models {
namespace {

/// Enough rows for full speed, and few enough for the logits of a large vocabulary.
constexpr Index tokens_at_once = 1024;

}  // namespace

std::vector<double> surprise_at(const Tensor& logits, const Tensor& targets) {
  return cross_entropy(logits, targets, {.reduce = Reduce::none}).to_vector<double>();
}

RecurrentState read_in_chunks(const CharRnn& model, std::span<const Id> ids,
                              const std::function<void(Index, const Tensor&)>& see,
                              RecurrentState state) {
  const NoGrad no_grad;
  for (Index at = 0; at < std::ssize(ids); at += tokens_at_once) {
    const Index steps = std::min(tokens_at_once, std::ssize(ids) - at);
    auto [logits, next] = model(tensor(ids.subspan(at, steps), {steps, 1}), state);
    state = std::move(next);
    if (see) see(at, squeeze(logits, 1));
  }
  return state;
}

Evaluation evaluate(const CharRnn& model, Text text) {
  check_not_training("eval", model);
  if (text.size() < 2) fail(text.name, " has fewer than the 2 characters that it takes to score");
  text.renumber(model.vocabulary);
  const std::span<const Id> ids = text.ids;
  const auto newline = model.vocabulary.find("\n");
  Evaluation result{{}, {Surprise{}}};
  read_in_chunks(model, ids.first(ids.size() - 1), [&](Index at, const Tensor& logits) {
    for (const double nats : surprise_at(logits, tensor(ids.subspan(at + 1, logits.size(0))))) {
      if (ids[at++] == newline) result.lines.emplace_back();
      result.lines.back().add(nats);
      result.total.add(nats);
    }
  });
  return result;
}

Evaluation evaluate(const Seq2Seq& model, Pairs pairs) {
  check_not_training("eval", model);
  if (pairs.size() == 0) fail("there are no sentence pairs in ", pairs.name);
  const NoGrad no_grad;
  pairs = model.split(std::move(pairs));
  const PairEncoder encoder(pairs, model.source_vocabulary, model.target_vocabulary);
  Evaluation result{{}, std::vector<Surprise>(pairs.size())};
  for (const auto& rows : group_by_length(pairs, {.tokens = tokens_at_once})) {
    const PairBatch batch = encoder.batch(rows);
    const std::vector<double> nats = surprise_at(model(batch), batch.targets);
    for (std::size_t token = 0; token < nats.size(); ++token) {
      result.lines[rows[batch.owners[token]]].add(nats[token]);
      result.total.add(nats[token]);
    }
  }
  return result;
}

double unknown_share(const Sentences& sentences, const Vocabulary& vocabulary) {
  double words = 0;
  double unknown = 0;
  for (Index i = 0; i < sentences.size(); ++i) {
    for (const std::string_view word : sentences.spell(i)) {
      ++words;
      if (vocabulary.word_id(word) == unknown_id) ++unknown;
    }
  }
  return words > 0 ? unknown / words : 0;
}

}  // namespace ferry::models
