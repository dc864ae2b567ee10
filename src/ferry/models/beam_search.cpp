#include <ferry/core/limits.h>
#include <ferry/models/beam_search.h>
#include <ferry/models/model.h>

#include <cmath>

namespace ferry::models {
namespace {

/// A row of the decoder: the hypothesis in row `parent` of the step before, and one more word.
struct Branch {
  Index parent = 0;
  Index word = pad_id;  ///< stays so in a row that only fills up
  Index rank = 0;       ///< where its score is in that step's Ranking
};

/// The best continuations of each live sentence, best first. They are scored and ranked on the
/// device, and the host waits once, for these few.
class Ranking {
 public:
  /// For each row, `so_far` is its summed log-probability and `must_end` whether it is at its cap.
  Ranking(const Tensor& logits, const Tensor& so_far, const Tensor& must_end, Index sentences,
          Index beam)
      : sentences_(sentences) {
    // A row can supply the whole beam, after three marks that do not go on.
    const auto [best, ids] = top_k(logits, std::min(beam + 3, logits.size(1)));
    const Tensor barred = must_end | ((ids < Index{mark_count}) & (ids != Index{unknown_id}));
    const Tensor choices =
        cat({slice(logits, 1, end_id, end_id + 1), masked_fill(best, barred, -INFINITY)}, 1);
    const Tensor words = cat(
        {full({ids.size(0), 1}, Index{end_id}, like(ids)), masked_fill(ids, barred, Index{pad_id})},
        1);
    choices_per_row_ = choices.size(1);

    const auto by_sentence = [&](const Tensor& rows) {
      return flatten(transpose(reshape(rows, {-1, sentences, choices_per_row_}), 0, 1), 1);
    };
    const Tensor totals = by_sentence(so_far + (choices - logsumexp(logits, 1, true)));
    length = std::min(2 * beam, totals.size(1));
    const auto [values, places] = top_k(totals, length, 1);
    scores_ = cat({flatten(values), full({1}, -INFINITY, like(values))});
    table_ = stack({cast(values, DType::float64), places, gather(by_sentence(words), 1, places)}, 2)
                 .to_vector<double>();
  }

  /// At least: a row's logits, and for each of its choices three scores and two ids.
  static Index bytes_per_row(Index vocabulary, Index beam) {
    return Index{sizeof(float)} * vocabulary +
           Index{3 * sizeof(float) + 2 * sizeof(Index)} * std::min(beam, vocabulary);
  }

  Branch branch(Index sentence, Index place) const {
    const Index rank = sentence * length + place;
    const Index hypothesis = static_cast<Index>(table_[3 * rank + 1]) / choices_per_row_;
    return {hypothesis * sentences_ + sentence, static_cast<Index>(table_[3 * rank + 2]), rank};
  }
  Branch filler() const { return {.rank = sentences_ * length}; }
  double score(const Branch& branch) const { return table_[3 * branch.rank]; }
  /// [ranks, 1], still on the device.
  Tensor scores(const Tensor& ranks) const { return unsqueeze(index_select(scores_, 0, ranks), 1); }

  Index length;  ///< of each sentence's list

 private:
  Index sentences_, choices_per_row_;
  Tensor scores_;
  std::vector<double> table_;  // the score, the place among a sentence's choices, and the word
};

/// The decoder's rows are laid out as [hypotheses, live sentences], so all the hypotheses of a
/// sentence attend to one copy of its memory. Finished sentences are dropped.
class Search {
 public:
  Search(const Seq2Seq& model, std::span<const Ids> sources, const BeamOptions& options)
      : model_(model),
        sources_(sources),
        options_(options),
        live_(positions(std::ssize(sources))),
        steps_{{std::vector(sources.size(), Branch{.word = start_id})}},
        ended_(sources.size()) {}

  std::vector<std::vector<Hypothesis>> run() && {
    const Device device = model_.device();
    auto [memory, decoding] = model_.encode(Padded::sources(sources_));
    source_steps_ = memory.values.size(1);
    Tensor scores = zeros({std::ssize(live_), 1}, like(memory.values));
    while (true) {
      decoding = model_.step(column(&Branch::word), decoding, memory);
      if (options_.attention) steps_.back().weights = decoding.weights.to_vector<float>();
      const Ranking ranking(model_.output(decoding.features), scores,
                            copy_to(device, rows_at_cap()), std::ssize(live_), options_.beam);
      const std::vector<Index> kept = advance(ranking);
      if (kept.empty()) break;

      scores = ranking.scores(copy_to(device, column(&Branch::rank)));
      if (std::ssize(kept) < memory.values.size(0)) memory = memory.select(tensor(kept));
      const Tensor parents = copy_to(device, column(&Branch::parent));
      decoding.state = map_tensors(
          decoding.state, [&](const Tensor& part) { return index_select(part, 1, parents); });
      if (model_.config.input_feeding) {
        decoding.features = index_select(decoding.features, 0, parents);
      }
    }
    for (auto& hypotheses : ended_) {
      if (hypotheses.empty()) fail("translate: the model's scores are not finite");
      std::ranges::sort(hypotheses, std::greater{},
                        [](const Hypothesis& one) { return std::tie(one.score, one.words); });
    }
    return std::move(ended_);
  }

 private:
  struct Step {
    std::vector<Branch> rows;
    std::vector<float> weights{};  ///< [rows, source]
  };

  Tensor column(Index Branch::* field) const {
    return tensor(steps_.back().rows | std::views::transform(field));
  }

  bool is_at_cap(Index sentence) const {
    return std::ssize(steps_) >=
           options_.length_factor * (std::ssize(sources_[sentence]) + 1) + options_.length_margin;
  }

  /// bool [rows, 1]
  Tensor rows_at_cap() const {
    std::vector<char> capped(steps_.back().rows.size());
    for (std::size_t row = 0; row < capped.size(); ++row)
      capped[row] = is_at_cap(live_[row % live_.size()]);
    return from_memory(capped.data(), std::ssize(capped), {std::ssize(capped), 1},
                       {DType::boolean});
  }

  /// Makes the next step's rows, and returns the places in `live_` of the sentences that go on.
  std::vector<Index> advance(const Ranking& ranking) {
    std::vector<Index> kept;
    std::vector<std::vector<Branch>> beams;
    std::size_t widest = 0;
    for (Index place = 0; place < std::ssize(live_); ++place) {
      std::vector<Branch> beam = extend(place, ranking);
      if (beam.empty() || std::ssize(ended_[live_[place]]) >= options_.beam) continue;
      widest = std::max(widest, beam.size());
      kept.push_back(place);
      beams.push_back(std::move(beam));
    }
    std::vector<Branch>& rows = steps_.emplace_back().rows;
    rows.resize(widest * kept.size(), ranking.filler());
    for (std::size_t i = 0; i < kept.size(); ++i) {
      live_[i] = live_[kept[i]];
      for (std::size_t k = 0; k < beams[i].size(); ++k) rows[k * kept.size() + i] = beams[i][k];
    }
    live_.resize(kept.size());
    return kept;
  }

  /// Ends the hypotheses whose end mark is among a sentence's `beam` best continuations, and
  /// returns the `beam` best of the others.
  std::vector<Branch> extend(Index place, const Ranking& ranking) {
    const Index sentence = live_[place];
    std::vector<Branch> beam;
    for (Index k = 0; k < ranking.length && std::ssize(beam) < options_.beam; ++k) {
      const Branch next = ranking.branch(place, k);
      const double score = ranking.score(next);
      // At its cap a hypothesis ends, even where the model gives that no chance.
      const bool forced = next.word == end_id && is_at_cap(sentence) && !std::isnan(score) &&
                          steps_.back().rows[next.parent].word != pad_id;
      if (!std::isfinite(score) && !forced) continue;
      if (next.word != end_id) {
        beam.push_back(next);
      } else if (k < options_.beam) {
        ended_[sentence].push_back(trace_back(next, score, sentence));
      }
    }
    return beam;
  }

  Hypothesis trace_back(const Branch& ending, double score, Index sentence) const {
    Hypothesis result{{}, score / std::pow(steps_.size(), options_.length_penalty), {}};
    Index row = ending.parent;
    for (const Step& step : steps_ | std::views::reverse) {
      if (options_.attention) {
        const float* weights = step.weights.data() + row * source_steps_;
        result.attention.emplace_back(weights, weights + sources_[sentence].size() + 1);
      }
      const Branch& branch = step.rows[row];
      if (branch.word != start_id) result.words.push_back(static_cast<Id>(branch.word));
      row = branch.parent;
    }
    std::ranges::reverse(result.words);
    std::ranges::reverse(result.attention);
    return result;
  }

  const Seq2Seq& model_;
  std::span<const Ids> sources_;
  BeamOptions options_;
  Index source_steps_ = 0;
  std::vector<Index> live_;
  std::vector<Step> steps_;
  std::vector<std::vector<Hypothesis>> ended_;
};

}  // namespace

void check_searchable(Index tokens, const BeamOptions& options, std::string_view place) {
  limits::check(tokens, limits::sentence_tokens, place, ": the number of tokens");
  const Index beam = std::clamp<Index>(options.beam, 1, limits::beam);
  limits::check(beam * tokens, limits::beam_tokens, place, ": the beam times the number of tokens");
  if (options.attention) {
    limits::check(tokens * tokens, limits::attention_weights, place,
                  ": to keep its attention, the square of its ", tokens, " tokens");
    limits::check(beam * tokens * tokens, limits::beam_attention, place,
                  ": to keep its attention, the beam times the square of its ", tokens, " tokens");
  }
}

std::vector<std::vector<Hypothesis>> beam_search(const Seq2Seq& model, std::span<const Ids> sources,
                                                 const BeamOptions& options) {
  check_not_training("translate", model);
  if (options.beam < 1 || options.beam > limits::beam) {
    fail("translate: the beam must be from 1 to ", limits::beam, ", not ", options.beam);
  }
  if (!(options.length_penalty >= 0 && options.length_penalty <= limits::length_penalty)) {
    fail("translate: the length penalty must be from 0 to ", limits::length_penalty, ", not ",
         options.length_penalty);
  }
  for (const Ids& source : sources) check_searchable(std::ssize(source), options, "translate");
  if (sources.empty()) return {};
  if (model.device().is_host()) {
    const Index rows = std::ssize(sources) * options.beam;
    const Index bytes = Ranking::bytes_per_row(model.target_vocabulary.size(), options.beam);
    limits::check_memory(static_cast<double>(rows) * static_cast<double>(bytes),
                         text_of("translate: searching with a beam of ", options.beam));
  }
  const NoGrad no_grad;
  return Search(model, sources, options).run();
}

}  // namespace ferry::models
