#include <ferry/models/evaluate.h>

#include <cmath>

namespace ferry::models {
namespace {

/// Enough rows for full speed, and few enough for the logits of a large vocabulary.
constexpr Index tokens_at_once = 1024;

std::vector<double> surprise_at(const Tensor& logits, const Tensor& targets) {
  return cross_entropy(logits, targets, {.reduce = Reduce::none}).to_vector<double>();
}

using Words = std::vector<std::string_view>;

std::vector<Words> sorted_ngrams(const Words& words, std::size_t order) {
  std::vector<Words> ngrams;
  for (std::size_t at = 0; at + order <= words.size(); ++at) {
    ngrams.emplace_back(words.data() + at, words.data() + at + order);
  }
  std::ranges::sort(ngrams);
  return ngrams;
}

class BleuCounts {
 public:
  BleuCounts(std::span<const std::string> translations, const Sentences& references) {
    if (std::ssize(translations) != references.size()) {
      fail("bleu: there are ", translations.size(), " translations but ", references.size(),
           " references");
    }
    for (Index i = 0; i < references.size(); ++i) {
      const Words given = split_words(translations[i]);
      const Words wanted = references.spell(i);
      reference_length_ += static_cast<double>(wanted.size());
      for (std::size_t n = 0; n < orders; ++n) {
        const std::vector<Words> ngrams = sorted_ngrams(given, n + 1);
        std::vector<Words> shared;
        std::ranges::set_intersection(ngrams, sorted_ngrams(wanted, n + 1),
                                      std::back_inserter(shared));
        matches_[n] += static_cast<double>(shared.size());
        totals_[n] += static_cast<double>(ngrams.size());
      }
    }
  }

  void add_all_ranks() {
    matches_ = ranks::sum(matches_);
    totals_ = ranks::sum(totals_);
    reference_length_ = ranks::sum(std::vector{reference_length_}).front();
  }

  double score() const {
    if (matches_.front() == 0 || totals_.back() == 0) return 0;
    double log_score = std::min(0.0, 1 - reference_length_ / totals_.front());  // for brevity
    double smoothed = 1;  // each order without a match counts as half of the one before
    for (std::size_t n = 0; n < orders; ++n) {
      if (matches_[n] == 0) smoothed /= 2;
      log_score += std::log((matches_[n] > 0 ? matches_[n] : smoothed) / totals_[n]) / orders;
    }
    return 100 * std::exp(log_score);
  }

 private:
  static constexpr std::size_t orders = 4;

  std::vector<double> matches_ = std::vector<double>(orders), totals_ = matches_;
  double reference_length_ = 0;
};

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

// Each rank takes a stretch of the text, and guesses the state at its start from a run-up, since
// models forget. Where the rank before then ends in another state, the stretch is read again.
double shared_loss(const CharRnn& model, Text text) {
  if (ranks::count() == 1 || text.size() < 2) return evaluate(model, std::move(text)).total.loss();
  check_not_training("eval", model);
  text.renumber(model.vocabulary);
  const std::span<const Id> ids = text.ids;
  const ranks::Range mine = ranks::share(text.size() - 1);
  const Index run_up = std::min(mine.begin, tokens_at_once);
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
  Pairs mine = own_pairs(pairs);
  return loss_of_all_ranks(mine.size() > 0 ? evaluate(model, std::move(mine)).total : Surprise{});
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

double bleu(std::span<const std::string> translations, const Sentences& references) {
  return BleuCounts(translations, references).score();
}

double shared_bleu(const Seq2Seq& model, const Pairs& pairs, const TranslateOptions& options) {
  const Pairs mine = own_pairs(pairs);
  BleuCounts counts(translate(model, mine.source, options), mine.target);
  counts.add_all_ranks();
  return counts.score();
}

}  // namespace ferry::models
