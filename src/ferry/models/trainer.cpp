#include <ferry/core/limits.h>
#include <ferry/models/trainer.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace ferry::models {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr Index most_skipped = 10;
constexpr Index highest_count = Index{1} << 62;  // so that counting on cannot overflow
constexpr Index steps_per_report = 100;
constexpr double seconds_per_progress = 0.1;

enum class Stream : std::uint8_t { dropout = 1, order };

/// A random stream of its own for each step or epoch.
Generator stream(std::uint64_t seed, Stream kind, Index number) {
  Generator parent{seed, (static_cast<std::uint64_t>(kind) << 56U) + number};
  return {parent()};
}

TrainOptions checked(const TrainOptions& options) {
  if (std::min({options.epochs, options.steps, options.warmup, options.patience}) < 0) {
    fail("train: epochs, steps, warmup and patience cannot be negative");
  }
  if (options.accumulate < 1) fail("train: accumulate must be at least 1");
  if (!(options.decay >= 0 && options.decay <= 1)) {
    fail("train: decay must be from 0 to 1, not ", options.decay);
  }
  return options;
}

/// `steps` only cuts this short, so a run that is stopped and extended takes the same steps.
nn::Schedule schedule(const TrainOptions& options, Index steps_per_epoch) {
  nn::Schedule rise = nn::warmup(options.warmup);
  if (options.epochs == 0) return rise;
  const Index end = std::max(checked_count({options.epochs, steps_per_epoch}), options.steps);
  const auto falling =
      static_cast<Index>(std::min(std::ceil(options.decay * static_cast<double>(end)), 0x1p62));
  return [rise, fall = nn::linear_decay(end - falling, end)](Index step) {
    return std::min(rise(step), fall(step));
  };
}

/// What a resumed run must repeat. Settings that are not in use are left out.
std::string settings_of(const Task& task, const TrainOptions& options) {
  Json settings = task.settings();
  const Json about = Json::parse(describe(task.model));
  settings.update(about["config"]);
  settings["model"] = about["model"];
  settings["seed"] = options.seed;
  if (about.contains("subwords")) settings["subwords"] = about["subwords"];
  if (options.accumulate != 1) settings["accumulate"] = options.accumulate;
  if (options.average != 0) settings["average"] = options.average;
  if (options.keep_best == Criterion::bleu) {
    settings["keep-best"] = "bleu";
    settings["valid-beam"] = options.valid_beam;
  }
  return settings.dump();
}

/// Those settings, once all ranks have been found to have them, and all other options too.
std::string agreed_settings(const Task& task, const TrainOptions& options) {
  std::string settings = settings_of(task, options);
  if (ranks::count() == 1) return settings;
  Json all = Json::parse(settings);
  // Causes come before what follows from them: the seed picks held-out data, and data sets sizes.
  ranks::require_same(
      {{"seed", text_of(options.seed)}, {"training or validation data", all.value("data", "")}});
  all.update(task.objective());
  all.update({{"lr", options.lr},
              {"clip", options.clip},
              {"epochs", options.epochs},
              {"steps", options.steps},
              {"warmup", options.warmup},
              {"decay", options.decay},
              {"weight-decay", options.weight_decay},
              {"valid-bleu", options.valid_bleu},
              {"valid-beam", options.valid_beam},
              {"patience", options.patience}});
  Settings values;
  for (const auto& [name, value] : all.items()) {
    values[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  ranks::require_same(values);
  ranks::require_same(
      {{"their vocabularies or subwords", to_archive(task.model).metadata["ferry"]}});
  return settings;
}

/// A state for all sequences of a batch, from each rank's share of them.
Tensor joined(const Tensor& share) {
  if (ranks::count() == 1) return share;
  std::vector<Tensor> shares = ranks::gather(share);
  std::erase_if(shares, [](const Tensor& one) { return !one.defined(); });
  return shares.empty() ? Tensor() : cat(shares, 1);
}

Json metadata_object(const Archive& archive, const std::string& key) {
  const auto found = archive.metadata.find(key);
  const std::string_view text =
      found == archive.metadata.end() ? std::string_view() : found->second;
  limits::check_json(text, text_of("cannot resume: the metadata of ", archive.origin));
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) fail("cannot resume: ", archive.origin, " is not a checkpoint");
  return json;
}

void check_same_run(const Archive& saved, const Archive& current) {
  const Json before = metadata_object(saved, RunFolder::settings_key);
  const Json now = metadata_object(current, RunFolder::settings_key);
  const auto shown = [](const Json& value) {
    return value.is_string()      ? value.get<std::string>()
           : value.is_primitive() ? value.dump()
                                  : "another value";
  };
  for (const auto& [name, value] : now.items()) {
    if (name == "data" || !before.contains(name) || before[name] == value) continue;
    fail("cannot resume: ", saved.origin, " was trained with ", name, " ", shown(before[name]),
         ", not ", shown(value));
  }
  for (const auto& [name, value] : before.items()) {
    if (now.contains(name)) continue;
    fail("cannot resume: ", saved.origin, " was trained with ", name, " ", shown(value));
  }
  for (const auto& [name, value] : now.items()) {
    if (before.contains(name)) continue;
    fail("cannot resume: ", saved.origin, " was trained without ", name, " ", shown(value));
  }
  if (before != now) {
    fail("cannot resume: the training or validation data has changed since ", saved.origin,
         " was written; to go on with new data, use --init and another --out");
  }
  const Json words_before = metadata_object(saved, "ferry");
  const Json words_now = metadata_object(current, "ferry");
  for (const auto& [name, value] : words_now.items()) {
    if (!words_before.contains(name) || words_before[name] != value) {
      fail("cannot resume: ", saved.origin, " has another ", name,
           "; repeat its --min-count and --init");
    }
  }
}

/// The loop around a trainer: reports, validation and files.
class Run {
 public:
  Run(Task& task, const TrainOptions& options, const RunOptions& run)
      : trainer_(task, options),
        training_(options),
        options_(run),
        period_(run.save_every > 0 ? run.save_every : trainer_.steps_per_epoch()),
        saves_(ranks::broadcast(!run.folder.empty())) {
    if (options.epochs == 0 && options.steps == 0) fail("train: give a number of epochs or steps");
    if (run.save_every < 0) fail("train: save_every cannot be negative");
    ranks::require_same({{"save-every", text_of(period_)}});
    if (saves_) open_folder();
    started_ = Clock::now();
  }

  RunResult go() {
    show(report());
    if (finished() && !has_best()) validate_and_save();  // resumed only to be ended
    while (!finished()) {
      if (const auto [loss, tokens] = trainer_.step(); loss.defined()) {
        nats_ = nats_.defined() ? nats_ + loss * tokens : loss * tokens;
        tokens_ += tokens;
      }
      const bool stopping = ranks::any(options_.should_stop && options_.should_stop());
      if (trainer_.steps() % period_ == 0 || finished()) {
        validate_and_save();
      } else if (stopping) {
        save_unvalidated();
      } else if (trainer_.steps() % steps_per_report == 0) {
        record(report());
      } else if (seconds() - shown_at_ >= seconds_per_progress) {
        show(report());
      }
      if (stopping) break;
    }
    const RunResult result{finished(), trainer_.steps(), best_.loss, best_.bleu,
                           finished() && trainer_.steps() < trainer_.last_step()};
    std::move(trainer_).finish();
    ranks::barrier();  // no rank returns before all is saved
    return result;
  }

 private:
  /// Patience is counted from the best model's step, so it has no state of its own to resume.
  bool finished() const {
    return trainer_.steps() >= trainer_.last_step() ||
           (training_.patience > 0 &&
            (trainer_.steps() - best_.step) / period_ >= training_.patience);
  }

  bool has_best() const { return std::isfinite(best_.loss); }

  double seconds() const {
    return earlier_seconds_ + std::chrono::duration<double>(Clock::now() - started_).count();
  }

  void open_folder() {
    if (ranks::is_first()) folder_.emplace(options_.folder, options_.resume);
    const auto checkpoint = folder_ ? folder_->checkpoint() : std::nullopt;
    if (!ranks::broadcast(checkpoint.has_value())) {
      // From here on, whatever else is in the folder is known to belong to this run.
      save_checkpoint();
      return;
    }
    trainer_.restore(ranks::broadcast(checkpoint.value_or(Archive{})));
    if (folder_) {
      best_ = folder_->best(trainer_.steps());
      earlier_seconds_ = folder_->rewind(trainer_.steps());
    }
    best_ = ranks::broadcast(best_);
  }

  Report report() const {
    const double loss = tokens_ > 0 ? nats_.item() / static_cast<double>(tokens_) : last_loss_;
    return {trainer_.steps(), trainer_.tokens(), seconds(), loss, {}};
  }

  void show(const Report& report, bool best = false) {
    shown_at_ = report.seconds;
    if (!options_.on_progress || !ranks::is_first()) return;
    const auto per_epoch = static_cast<double>(trainer_.steps_per_epoch());
    options_.on_progress(
        {report, trainer_.last_step(), static_cast<double>(report.step) / per_epoch, best});
  }

  void record(const Report& report, bool best = false) {
    if (folder_) folder_->record(report);
    last_loss_ = report.loss;
    nats_ = {};
    tokens_ = 0;
    if (report.valid_loss || seconds() - shown_at_ >= seconds_per_progress) show(report, best);
  }

  Validation validate() const {
    const Task& task = trainer_.task();
    Validation result{trainer_.steps(), ranks::broadcast(task.validation_loss())};
    if (!std::isfinite(result.loss)) {
      fail("training has diverged: the validation loss at step ", result.step,
           " is not finite. The saved files are from before that; try a lower --lr");
    }
    if (training_.valid_bleu || training_.keep_best == Criterion::bleu) {
      result.bleu = ranks::broadcast(task.validation_bleu(training_.valid_beam));
    }
    return result;
  }

  /// The loss also decides between equal BLEU scores, such as a young model's zeros.
  bool is_best(const Validation& result) const {
    if (training_.keep_best == Criterion::bleu && result.bleu != best_.bleu) {
      return result.bleu > best_.bleu;
    }
    return result.loss < best_.loss;
  }

  /// The checkpoint comes last, so after a crash all of this is done again.
  void validate_and_save() {
    Report now = report();
    trainer_.with_result([&] {
      const Validation result = validate();
      now.valid_loss = result.loss;
      now.valid_bleu = result.bleu;
      if (!is_best(result)) return;
      best_ = result;
      if (folder_) folder_->save_best(to_archive(trainer_.task().model), best_);
    });
    record(now, best_.step == now.step);
    save_checkpoint();
  }

  /// A validation that an unbroken run does not make would change its best model and its patience.
  /// So without a best, the latest is saved as one that any other beats.
  void save_unvalidated() {
    record(report());
    save_checkpoint();
    if (has_best() || !folder_) return;
    trainer_.with_result([&] { folder_->save_best(to_archive(trainer_.task().model), best_); });
  }

  void save_checkpoint() {
    if (!saves_) return;
    const Archive checkpoint = trainer_.checkpoint();
    if (folder_) folder_->save_checkpoint(checkpoint);
  }

  Trainer trainer_;
  const TrainOptions& training_;
  const RunOptions& options_;
  Index period_;  // of validating and saving
  bool saves_;
  std::optional<RunFolder> folder_;  // on the first rank; other machines may not even see it
  Validation best_;

  // Since the last report. The sum stays on the device until someone looks.
  Tensor nats_;
  Index tokens_ = 0;
  double last_loss_ = NAN;

  Clock::time_point started_;
  double earlier_seconds_ = 0;
  double shown_at_ = 0;
};

/// The parts of a checkpoint that the optimizer does not hold.
struct SavedProgress {
  Counter tokens, skipped_in_a_row;
  RecurrentState carried;
  FERRY_MEMBERS(tokens, skipped_in_a_row, carried);
};

}  // namespace

Trainer::Trainer(Task& task, const TrainOptions& options)
    : task_(task),
      seed_(options.seed),
      accumulate_(checked(options).accumulate),
      steps_per_epoch_((task.steps_per_epoch() - 1) / accumulate_ + 1),
      last_step_(options.steps > 0 ? options.steps
                                   : checked_count({options.epochs, steps_per_epoch_})),
      settings_(agreed_settings(task, options)),
      parallel_(task.model),
      adam_(task.model, {.lr = options.lr,
                         .weight_decay = options.weight_decay,
                         .clip_norm = options.clip,
                         .schedule = schedule(options, steps_per_epoch_)}) {
  if (options.average != 0) average_.emplace(task.model, options.average);
  std::visit([](auto& model) { model.train(); }, task_.model);
}

void Trainer::switch_to(bool training) {
  std::visit([training](auto& model) { model.train(training); }, task_.model);
  if (average_) average_->swap();
}

/// Runs the batches of the next update, which never reach beyond their epoch.
Task::Loss Trainer::add_gradients() {
  const ScopedStream dropout(stream(seed_, Stream::dropout, steps()));
  const Index epoch = steps() / steps_per_epoch_;
  const Index first = steps() % steps_per_epoch_ * accumulate_;
  const Index count = std::min(accumulate_, task_.steps_per_epoch() - first);
  const Generator order = stream(seed_, Stream::order, epoch);
  const Index last = first + count - 1;
  for (Index batch = first; batch < last; ++batch) {
    const auto [loss, tokens] = task_.loss(epoch, batch, order);
    parallel_.accumulate(loss, tokens);
  }
  const auto [loss, tokens] = task_.loss(epoch, last, order);
  const auto [mean, all_tokens] = parallel_.backward(loss, tokens);
  return {mean, static_cast<Index>(all_tokens)};
}

Task::Loss Trainer::step() {
  const auto [loss, tokens] = add_gradients();
  tokens_.value += tokens;
  if (adam_.step().applied) {
    if (average_) average_->update();
    skipped_in_a_row_.value = 0;
    return {loss, tokens};
  }
  task_.carried = {};  // it may be what is infinite
  if (++skipped_in_a_row_.value >= most_skipped) {
    fail("training has diverged: up to step ", steps(), ", ", most_skipped,
         " gradients in a row were not finite. The saved files are from before that; try a lower "
         "--lr");
  }
  return {{}, tokens};
}

void Trainer::with_result(const std::function<void()>& use) {
  switch_to(false);
  try {
    use();
  } catch (...) {
    switch_to(true);
    throw;
  }
  switch_to(true);
}

double Trainer::validation_loss() {
  double loss = 0;
  with_result([&] { loss = ranks::broadcast(task_.validation_loss()); });
  return loss;
}

void Trainer::finish() && { switch_to(false); }

Archive Trainer::checkpoint() const {
  Archive archive = to_archive(task_.model);
  archive.metadata[RunFolder::settings_key] = settings_;
  for (NamedTensor& part : state_dict(adam_)) {
    // The optimizer lists the weights too.
    const auto listed = std::ranges::find(archive.tensors, part.name, &NamedTensor::name);
    if (listed == archive.tensors.end()) archive.tensors.push_back(std::move(part));
  }
  const RecurrentState carried{joined(task_.carried.h), joined(task_.carried.c)};
  archive.tensors.append_range(state_dict(SavedProgress{tokens_, skipped_in_a_row_, carried}));
  archive.tensors.append_range(state_dict(average_));
  return archive;
}

void Trainer::restore(const Archive& saved) {
  const Archive current = checkpoint();
  check_same_run(saved, current);
  for (const NamedTensor& part : current.tensors) {
    if (!part.name.starts_with("carried.") &&
        !std::ranges::contains(saved.tensors, part.name, &NamedTensor::name)) {
      fail("cannot resume: ", saved.origin, " has no '", part.name, "'");
    }
  }
  for (const auto& [name, tensor] : saved.tensors) {
    if (is_floating(tensor.dtype()) || tensor.count() != 1) continue;
    if (const auto count = tensor.item<Index>(); count < 0 || count > highest_count) {
      fail("cannot resume: ", saved.origin, " has '", name, "' at ", count);
    }
  }
  SavedProgress progress;
  load(saved, progress, {.strict = false});
  load(saved, adam_, {.strict = false});
  load(saved, average_, {.strict = false});
  tokens_ = progress.tokens;
  skipped_in_a_row_ = progress.skipped_in_a_row;
  task_.carried = map_tensors(progress.carried, [](const Tensor& x) { return ranks::share(x, 1); });
}

RunResult train(Task& task, const TrainOptions& options, const RunOptions& run) {
  return Run(task, options, run).go();
}

}  // namespace ferry::models
