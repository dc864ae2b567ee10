#include <ferry/models/beam_search.h>
#include <ferry/models/model.h>

#include <cmath>

namespace ferry::models {
namespace {

/// A row of the decoder: the hypothesis in row `parent` of the step before, and one more word.
struct Branch {
  float score = -INFINITY;  ///< the summed log-probability; -inf in a row that only fills up
  Index parent = 0;
  Index word = pad_id;
};

bool ranks_higher(const Branch& a, const Branch& b) {
  return std::tie(b.score, a.parent, a.word) < std::tie(a.score, b.parent, b.word);
}

/// All that the host needs of a step's logits: a few words for each row.
struct Shortlist {
  Shortlist(const Tensor& logits, Index beam)
      // A row can supply the whole beam, after three marks that do not go on.
      : width(std::min(beam + 3, logits.size(1))) {
    const auto [best, ids] = top_k(logits, width);
    const Tensor end = slice(logits, 1, end_id, end_id + 1);
    log_probabilities = (cat({best, end}, 1) - logsumexp(logits, 1, true)).to_vector<float>();
    words = ids.to_vector<Index>();
  }

  Index word(Index row, Index k) const { return words[row * width + k]; }
  float log_probability(Index row, Index k) const {
    return log_probabilities[row * (width + 1) + k];
  }
  float of_ending(Index row) const { return log_probability(row, width); }

  Index width;
  std::vector<float> log_probabilities;
  std::vector<Index> words;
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
        steps_{{std::vector(sources.size(), Branch{0, 0, start_id})}},
        ended_(sources.size()) {}

  std::vector<std::vector<Hypothesis>> run() && {
    const Device device = model_.device();
    auto [memory, decoding] = model_.encode(Padded::sources(sources_));
    source_steps_ = memory.values.size(1);
    while (true) {
      decoding = model_.step(model_.target_embedding(column(&Branch::word)), decoding, memory);
      if (options_.attention) steps_.back().weights = decoding.weights.to_vector<float>();
      const std::vector<Index> kept = advance({model_.output(decoding.features), options_.beam});
      if (kept.empty()) break;

      if (std::ssize(kept) < memory.values.size(0)) memory = memory.select(tensor(kept));
      const Tensor parents = copy_to(device, column(&Branch::parent));
      for (Tensor* part : {&decoding.state.h, &decoding.state.c}) {
        if (part->defined()) *part = index_select(*part, 1, parents);
      }
      if (model_.config.input_feeding) {
        decoding.features = index_select(decoding.features, 0, parents);
      }
    }
    for (auto& hypotheses : ended_) {
      if (hypotheses.empty()) fail("translate: the model's scores are not finite");
      std::ranges::stable_sort(hypotheses, std::greater{}, &Hypothesis::score);
    }
    return std::move(ended_);
  }

 private:
  struct Step {
    std::vector<Branch> rows;
    std::vector<float> weights{};  ///< [rows, source]
  };

  Tensor column(Index Branch::* field) const {
    std::vector<Index> values;
    values.reserve(steps_.back().rows.size());
    for (const Branch& row : steps_.back().rows) values.push_back(row.*field);
    return tensor(values);
  }

  /// Makes the next step's rows, and returns the places in `live_` of the sentences that go on.
  std::vector<Index> advance(const Shortlist& shortlist) {
    std::vector<Index> kept;
    std::vector<std::vector<Branch>> beams;
    std::size_t widest = 0;
    for (Index place = 0; place < std::ssize(live_); ++place) {
      std::vector<Branch> beam = extend(place, shortlist);
      if (beam.empty() || std::ssize(ended_[live_[place]]) >= options_.beam) continue;
      widest = std::max(widest, beam.size());
      kept.push_back(place);
      beams.push_back(std::move(beam));
    }
    std::vector<Branch>& rows = steps_.emplace_back().rows;
    rows.resize(widest * kept.size());
    for (std::size_t i = 0; i < kept.size(); ++i) {
      live_[i] = live_[kept[i]];
      for (std::size_t k = 0; k < beams[i].size(); ++k) rows[k * kept.size() + i] = beams[i][k];
    }
    live_.resize(kept.size());
    return kept;
  }

  /// Ends the hypotheses whose end mark is among a sentence's `beam` best continuations, and
  /// returns the `beam` best of the others.
  std::vector<Branch> extend(Index place, const Shortlist& shortlist) {
    const Index sentence = live_[place];
    const Index cap =
        options_.length_factor * (std::ssize(sources_[sentence]) + 1) + options_.length_margin;
    const std::vector<Branch>& rows = steps_.back().rows;
    std::vector<Branch> candidates;
    candidates.reserve(rows.size() / live_.size() * shortlist.width);
    for (Index row = place; row < std::ssize(rows); row += std::ssize(live_)) {
      if (!std::isfinite(rows[row].score)) continue;
      if (std::ssize(steps_) >= cap) {
        const float score = rows[row].score + shortlist.of_ending(row);
        if (!std::isnan(score)) candidates.push_back({score, row, end_id});
        continue;
      }
      for (Index k = 0; k < shortlist.width; ++k) {
        const Branch next{rows[row].score + shortlist.log_probability(row, k), row,
                          shortlist.word(row, k)};
        if (next.word != pad_id && next.word != start_id && std::isfinite(next.score)) {
          candidates.push_back(next);
        }
      }
    }

    const Index ranked = std::min(2 * options_.beam, std::ssize(candidates));
    std::ranges::partial_sort(candidates, candidates.begin() + ranked, ranks_higher);
    std::vector<Branch> beam;
    for (Index rank = 0; rank < ranked && std::ssize(beam) < options_.beam; ++rank) {
      if (candidates[rank].word != end_id) {
        beam.push_back(candidates[rank]);
      } else if (rank < options_.beam) {
        ended_[sentence].push_back(trace_back(candidates[rank], sentence));
      }
    }
    return beam;
  }

  Hypothesis trace_back(const Branch& ending, Index sentence) const {
    Hypothesis result{{}, ending.score / static_cast<double>(steps_.size()), {}};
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

std::vector<std::vector<Hypothesis>> beam_search(const Seq2Seq& model, std::span<const Ids> sources,
                                                 const BeamOptions& options) {
  check_not_training("translate", model.dropout);
  if (options.beam < 1 || options.beam > widest_beam) {
    fail("translate: the beam must be from 1 to ", widest_beam, ", not ", options.beam);
  }
  if (sources.empty()) return {};
  const NoGrad no_grad;
  return Search(model, sources, options).run();
}

}  // namespace ferry::models
