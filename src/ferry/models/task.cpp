#include <ferry/core/limits.h>
#include <ferry/models/shared_work.h>
#include <ferry/models/task.h>

#include <format>

namespace ferry::models {
namespace {

/// FNV-1a over what a corpus says, so it is the same however the files were saved.
class Fingerprint {
 public:
  Fingerprint& add(const Text& text) { return add(text.characters).add(text.ids); }

  Fingerprint& add(const Pairs& pairs) {
    for (const Sentences* side : {&pairs.source, &pairs.target}) {
      add(side->words());
      for (Index i = 0; i < side->size(); ++i) add((*side)[i]);
    }
    return *this;
  }

  std::string text() const { return text_of(std::hex, hash_); }

 private:
  Fingerprint& add(const Vocabulary& vocabulary) {
    for (const std::string& symbol : vocabulary.symbols()) add(symbol);
    return *this;
  }

  Fingerprint& add(const std::ranges::sized_range auto& values) {
    const auto mix = [this](std::uint64_t value) { hash_ = (hash_ ^ value) * 0x100000001b3; };
    mix(values.size());
    for (const auto value : values) mix(std::make_unsigned_t<decltype(value)>(value));
    return *this;
  }

  std::uint64_t hash_ = 0xcbf29ce484222325;
};

/// How many values a token leaves in the recurrent layers for the backward pass, at least.
double gate_values(const auto& config) {
  return static_cast<double>(config.layers * gate_count(config.cell) * config.hidden);
}

/// A GPU needs no such check: it refuses at once what it does not have.
void check_batch_fits(Device device, double values, std::string_view batch) {
  if (device.is_host())
    limits::check_memory(values * sizeof(float), text_of("training on ", batch));
}

class TextTask final : public Task {
 public:
  TextTask(CharRnn network, Text training, Text validation, Index batch, Index steps)
      : Task(std::move(network)),
        training_(std::move(training)),
        validation_(std::move(validation)),
        batch_(batch),
        steps_(steps) {
    if (batch < 1 || steps < 1) fail("train: the batch and its length must be at least 1");
    limits::check(batch, limits::batch, "train: the batch");
    limits::check(steps, limits::seq_len, "train: seq-len");
    if (const Index needed = checked_count({batch, steps}) + 1; training_.size() < needed) {
      fail(training_.name, " has ", training_.size(), " characters to train on, but --batch ",
           batch, " and --seq-len ", steps, " need at least ", needed,
           "; lower one of them, or give more text");
    }
    if (validation_.size() < 2) {
      fail(validation_.name, " has ", validation_.size(),
           " characters, but validation needs at least 2");
    }
    check_batch_fits(net().device(),
                     static_cast<double>(ranks::share(batch).size() * steps) *
                         (gate_values(net().config) + net().vocabulary.size()),
                     text_of("--batch ", batch, " with --seq-len ", steps));
    training_.renumber(net().vocabulary);
    validation_.renumber(net().vocabulary);
  }

  Index steps_per_epoch() const override { return (training_.size() - 1) / (batch_ * steps_); }

  Loss loss(Index epoch, Index batch, Generator order) override {
    const ranks::Range mine = ranks::share(batch_);
    if (mine.size() == 0) {
      carried = {};
      return {{}, 0};
    }
    // What does not fill a batch is left out: the end at first, and other parts in later epochs.
    const Index stream = steps_per_epoch() * steps_;
    const auto starts = static_cast<std::uint64_t>(training_.size() - stream * batch_);
    const Index start = (epoch == 0 ? 0 : static_cast<Index>(order() % starts)) + batch * steps_;
    std::vector<Index> ids;
    ids.reserve((steps_ + 1) * mine.size());
    for (Index t = 0; t <= steps_; ++t) {
      for (Index b = mine.begin; b < mine.end; ++b) {
        ids.push_back(training_.ids[start + b * stream + t]);
      }
    }
    const Tensor window = tensor(ids, {steps_ + 1, mine.size()}, net().device());

    const auto [logits, state] =
        net()(slice(window, 0, 0, steps_), batch == 0 ? RecurrentState{} : carried);
    carried = detach(state);
    return {cross_entropy(logits, slice(window, 0, 1)), mine.size() * steps_};
  }

  double validation_loss() const override { return shared_loss(net(), validation_); }

  Settings settings() const override {
    return {{"data", Fingerprint().add(training_).add(validation_).text()},
            {"batch", text_of(batch_)},
            {"seq-len", text_of(steps_)}};
  }

 private:
  const CharRnn& net() const { return std::get<CharRnn>(model); }

  Text training_, validation_;
  Index batch_, steps_;
};

class PairTask final : public Task {
 public:
  PairTask(Seq2Seq network, Pairs training, Pairs validation, BatchLimits limits,
           PairObjective objective)
      : Task(std::move(network)),
        training_(net().split(std::move(training))),
        validation_(std::move(validation)),
        limits_(limits),
        objective_(objective),
        encoder_(training_, net().source_vocabulary, net().target_vocabulary),
        groups_(group_by_length(training_, limits)) {
    for (const Pairs* pairs : {&training_, &validation_}) {
      if (pairs->size() == 0) fail("there are no sentence pairs in ", pairs->name);
    }
    if (!(objective.teacher_forcing >= 0 && objective.teacher_forcing <= 1)) {
      fail("train: teacher forcing must be from 0 to 1, not ", objective.teacher_forcing);
    }
    net().split(validation_);  // checks their lengths now, and not after the first epoch
    const auto& largest = *std::ranges::max_element(
        groups_, {}, [this](const auto& rows) { return values_for(rows); });
    const Index last = largest.back();
    check_batch_fits(
        net().device(), values_for(dealt(largest)),
        text_of("a batch of ", largest.size(), " that has the ", training_.source[last].size(),
                " and ", training_.target[last].size(), " tokens of ", training_.name, ", line ",
                training_.line_of(last), ','));
  }

  Index steps_per_epoch() const override { return std::ssize(groups_); }

  Loss loss(Index epoch, Index batch, Generator order) override {
    if (epoch != grouped_epoch_) groups_ = group_by_length(training_, limits_, &order);
    grouped_epoch_ = epoch;
    // Within an update, dropout takes the ranks' streams to different places.
    const bool forced = objective_.teacher_forcing == 1 ||
                        ranks::broadcast(rand({}).item() < objective_.teacher_forcing);
    const std::vector<Index> rows = dealt(groups_.at(batch));
    if (rows.empty()) return {{}, 0};
    const PairBatch pairs = encoder_.batch(rows);
    return {cross_entropy(forced ? net()(pairs) : net().free_running(pairs), pairs.targets,
                          {.label_smoothing = objective_.label_smoothing}),
            pairs.targets.count()};
  }

  double validation_bleu(Index beam) const override {
    return shared_bleu(net(), validation_, {.search = {.beam = beam}, .batch = 128});
  }

  double validation_loss() const override { return shared_loss(net(), validation_); }

  Settings settings() const override {
    return {{"data", Fingerprint().add(training_).add(validation_).text()},
            {"batch", text_of(limits_.sentences)},
            {"max-tokens", text_of(limits_.tokens)}};
  }

  Settings objective() const override {
    return {{"label-smoothing", std::format("{}", objective_.label_smoothing)},
            {"teacher-forcing", std::format("{}", objective_.teacher_forcing)}};
  }

 private:
  const Seq2Seq& net() const { return std::get<Seq2Seq>(model); }

  /// How many values a batch holds at once for the backward pass, at least.
  double values_for(std::span<const Index> rows) const {
    Index sources = 0;
    Index targets = 0;
    Index longest_source = 0;
    Index longest_target = 0;
    for (const Index row : rows) {
      sources += std::ssize(training_.source[row]);
      targets += std::ssize(training_.target[row]);
      longest_source = std::max<Index>(longest_source, training_.source[row].size());
      longest_target = std::max<Index>(longest_target, training_.target[row].size());
    }
    const Seq2SeqConfig& config = net().config;
    // All steps at once means queries for the padding too, and gradients for all scores together.
    const bool at_once = net().decodes_at_once() && objective_.teacher_forcing > 0;
    const double queries = at_once ? 2.0 * std::ssize(rows) * longest_target : targets;
    const Index score_width = config.attention == nn::Score::additive ? config.hidden : 1;
    return static_cast<double>(sources + targets) * gate_values(config) +
           static_cast<double>(targets) * net().target_vocabulary.size() +
           queries * longest_source * score_width;
  }

  Pairs training_, validation_;
  BatchLimits limits_;
  PairObjective objective_;
  PairEncoder encoder_;
  Groups groups_;
  Index grouped_epoch_ = -1;
};

}  // namespace

std::unique_ptr<Task> make_task(CharRnn model, Text training, Text validation, Index batch,
                                Index steps) {
  return std::make_unique<TextTask>(std::move(model), std::move(training), std::move(validation),
                                    batch, steps);
}

std::unique_ptr<Task> make_task(Seq2Seq model, Pairs training, Pairs validation, BatchLimits limits,
                                PairObjective objective) {
  return std::make_unique<PairTask>(std::move(model), std::move(training), std::move(validation),
                                    limits, objective);
}

}  // namespace ferry::models
