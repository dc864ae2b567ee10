#include <ferry/models/shared_work.h>

#include <cmath>

namespace ferry::models {
namespace {

constexpr Index longest_run_up = 1024;

Pairs own_pairs(const Pairs& pairs) {
  if (ranks::count() == 1) return pairs;
  const std::vector<Index> rows = dealt(positions(pairs.size()));
  return {pairs.name, pairs.source.select(rows), pairs.target.select(rows)};
}

double loss_of_all_ranks(const Surprise& mine) {
  const auto sums = ranks::sum(std::vector{mine.nats, static_cast<double>(mine.tokens)});
  return Surprise{sums[0], static_cast<Index>(sums[1])}.loss();
}

/// What the rank before this one has; nothing on the first.
RecurrentState from_rank_before(const RecurrentState& state) {
  const std::vector<Tensor> h = ranks::gather(state.h);
  const std::vector<Tensor> c = ranks::gather(state.c);
  if (ranks::is_first()) return {};
  return {h[ranks::mine() - 1], c[ranks::mine() - 1]};
}

/// As far as the model can tell: some cells of a trained LSTM count up into the hundreds, but it
/// sees them only through tanh. NaN is near everything, so that the loss gets to show it.
bool are_near(const Tensor& guess, const Tensor& truth) {
  const auto near = [](double a, double b) {
    return !(std::abs(std::tanh(a) - std::tanh(b)) > 1e-4);
  };
  return !truth.defined() ||
         std::ranges::equal(guess.to_vector<double>(), truth.to_vector<double>(), near);
}

}  // namespace

std::vector<Index> dealt(std::span<const Index> rows) {
  std::vector<Index> mine;
  for (Index at = ranks::mine(); at < std::ssize(rows); at += ranks::count())
    mine.push_back(rows[at]);
  return mine;
}

// Each rank takes a stretch of the text, and guesses the state at its start from a run-up, since
// models forget. Where the rank before then ends in another state, the stretch is read again.
double shared_loss(const CharRnn& model, Text text) {
  if (ranks::count() == 1 || text.size() < 2) return evaluate(model, std::move(text)).total.loss();
  check_not_training("eval", model);
  text.renumber(model.vocabulary);
  const std::span<const Id> ids = text.ids;
  const ranks::Range mine = ranks::share(text.size() - 1);
  const Index run_up = std::min(mine.begin, longest_run_up);
  RecurrentState start = read_in_chunks(model, ids.subspan(mine.begin - run_up, run_up));
  RecurrentState end;
  Surprise surprise;
  const auto score = [&](Index at, const Tensor& logits) {
    const Tensor targets = tensor(ids.subspan(mine.begin + at + 1, logits.size(0)));
    for (const double nats : surprise_at(logits, targets)) surprise.add(nats);
  };
  for (bool to_read = true; ranks::any(to_read);) {
    if (to_read) {
      surprise = {};
      end = read_in_chunks(model, ids.subspan(mine.begin, mine.size()), score, start);
    }
    const RecurrentState truth = from_rank_before(end);
    to_read = !are_near(start.h, truth.h) || !are_near(start.c, truth.c);
    if (to_read) start = truth;
  }
  return loss_of_all_ranks(surprise);
}

double shared_loss(const Seq2Seq& model, const Pairs& pairs) {
  if (pairs.size() == 0) fail("there are no sentence pairs in ", pairs.name);
  const Pairs mine = own_pairs(pairs);
  return loss_of_all_ranks(mine.size() > 0 ? evaluate(model, mine).total : Surprise{});
}

double shared_bleu(const Seq2Seq& model, const Pairs& pairs, const TranslateOptions& options) {
  const Pairs mine = own_pairs(pairs);
  BleuCounts counts(translate(model, mine.source, options), mine.target);
  counts.matches = ranks::sum(counts.matches);
  counts.totals = ranks::sum(counts.totals);
  counts.reference_length = ranks::sum(std::vector{counts.reference_length}).front();
  return counts.score();
}

}  // namespace ferry::models
