#include <ferry/models/trainer.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace ferry::models {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr Index most_skipped = 10;
constexpr Index steps_per_report = 100;
constexpr double seconds_per_progress = 0.1;

enum class Stream : std::uint8_t { dropout = 1, order };

/// A random stream of its own for each step or epoch.
Generator stream(std::uint64_t seed, Stream kind, Index number) {
  Generator parent{seed, (static_cast<std::uint64_t>(kind) << 56U) + number};
  return {parent()};
}

Index steps_in_epochs(const Task& task, const TrainOptions& options) {
  if (options.epochs < 0 || options.steps < 0) fail("train: epochs and steps cannot be negative");
  return checked_count({options.epochs, task.steps_per_epoch()});
}

/// `steps` only cuts this short, so a run that is stopped and extended takes the same steps.
nn::Schedule schedule(const Task& task, const TrainOptions& options) {
  if (options.epochs == 0) return {};
  const Index end = std::max(steps_in_epochs(task, options), options.steps);
  return nn::linear_decay(end / 2, end);
}

std::string settings_of(const Task& task, std::uint64_t seed) {
  Json settings = task.settings();
  const Json about = Json::parse(describe(task.model));
  settings.update(about["config"]);
  settings["model"] = about["model"];
  settings["seed"] = seed;
  return settings.dump();
}

Json metadata_object(const Archive& archive, const std::string& key) {
  const auto found = archive.metadata.find(key);
  Json json = found == archive.metadata.end() ? Json() : Json::parse(found->second, nullptr, false);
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
      : trainer_(task, options), options_(run) {
    if (options.epochs == 0 && options.steps == 0) fail("train: give a number of epochs or steps");
    if (run.save_every < 0) fail("train: save_every cannot be negative");
    if (!run.folder.empty()) open_folder();
    started_ = Clock::now();
  }

  RunResult go() {
    const Index period =
        options_.save_every > 0 ? options_.save_every : trainer_.task().steps_per_epoch();
    show(report());
    while (!finished()) {
      if (const auto [loss, tokens] = trainer_.step(); loss.defined()) {
        nats_ = nats_.defined() ? nats_ + loss * tokens : loss * tokens;
        tokens_ += tokens;
      }
      const bool stopping = options_.should_stop && options_.should_stop();
      if (trainer_.steps() % period == 0 || finished() || (stopping && !std::isfinite(best_))) {
        validate_and_save();
      } else if (stopping) {
        record(report());
        save_checkpoint();
      } else if (trainer_.steps() % steps_per_report == 0) {
        record(report());
      } else if (seconds() - shown_at_ >= seconds_per_progress) {
        show(report());
      }
      if (stopping) break;
    }
    std::visit([](auto& model) { model.eval(); }, trainer_.task().model);
    return {finished(), trainer_.steps(), best_};
  }

 private:
  bool finished() const { return trainer_.steps() >= trainer_.last_step(); }

  double seconds() const {
    return earlier_seconds_ + std::chrono::duration<double>(Clock::now() - started_).count();
  }

  void open_folder() {
    folder_.emplace(options_.folder, options_.resume);
    const auto checkpoint = folder_->checkpoint();
    if (!checkpoint) {
      // From here on, whatever else is in the folder is known to belong to this run.
      folder_->save_checkpoint(trainer_.checkpoint());
      return;
    }
    trainer_.restore(*checkpoint);
    best_ = folder_->best_loss();
    earlier_seconds_ = folder_->rewind(trainer_.steps());
  }

  Report report() const {
    const double loss = tokens_ > 0 ? nats_.item() / static_cast<double>(tokens_) : last_loss_;
    return {trainer_.steps(), trainer_.tokens(), seconds(), loss, {}};
  }

  void show(const Report& report, bool best = false) {
    shown_at_ = report.seconds;
    if (!options_.on_progress) return;
    const auto per_epoch = static_cast<double>(trainer_.task().steps_per_epoch());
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

  /// The checkpoint comes last, so after a crash all of this is done again.
  void validate_and_save() {
    Report now = report();
    now.valid_loss = trainer_.validation_loss();
    if (!std::isfinite(*now.valid_loss)) {
      fail("training has diverged: the validation loss at step ", now.step,
           " is not finite. The saved files are from before that; try a lower --lr");
    }
    const bool best = *now.valid_loss < best_;
    if (best) best_ = *now.valid_loss;
    if (best && folder_) folder_->save_best(to_archive(trainer_.task().model), best_);
    record(now, best);
    save_checkpoint();
  }

  void save_checkpoint() {
    if (folder_) folder_->save_checkpoint(trainer_.checkpoint());
  }

  Trainer trainer_;
  const RunOptions& options_;
  std::optional<RunFolder> folder_;
  double best_ = INFINITY;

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
      last_step_(options.steps > 0 ? options.steps : steps_in_epochs(task, options)),
      settings_(settings_of(task, options.seed)),
      adam_(task.model,
            {.lr = options.lr, .clip_norm = options.clip, .schedule = schedule(task, options)}) {
  set_training(true);
}

void Trainer::set_training(bool training) {
  std::visit([training](auto& model) { model.train(training); }, task_.model);
}

Task::Loss Trainer::step() {
  const ScopedStream dropout(stream(seed_, Stream::dropout, steps()));
  const Index epoch = steps() / task_.steps_per_epoch();
  const Index batch = steps() % task_.steps_per_epoch();
  const auto [loss, tokens] = task_.loss(epoch, batch, stream(seed_, Stream::order, epoch));
  loss.backward();
  tokens_.value += tokens;
  if (adam_.step().applied) {
    skipped_in_a_row_.value = 0;
    return {loss.detach(), tokens};
  }
  task_.carried = {};  // it may be what is infinite
  if (++skipped_in_a_row_.value >= most_skipped) {
    fail("training has diverged: up to step ", steps(), ", ", most_skipped,
         " gradients in a row were not finite. The saved files are from before that; try a lower "
         "--lr");
  }
  return {{}, tokens};
}

double Trainer::validation_loss() {
  set_training(false);
  const double loss = task_.validation_loss();
  set_training(true);
  return loss;
}

Archive Trainer::checkpoint() const {
  Archive archive = to_archive(task_.model);
  archive.metadata[RunFolder::settings_key] = settings_;
  for (NamedTensor& part : state_dict(adam_)) {
    // The optimizer lists the weights too.
    const auto listed = std::ranges::find(archive.tensors, part.name, &NamedTensor::name);
    if (listed == archive.tensors.end()) archive.tensors.push_back(std::move(part));
  }
  std::ranges::move(state_dict(SavedProgress{tokens_, skipped_in_a_row_, task_.carried}),
                    std::back_inserter(archive.tensors));
  return archive;
}

void Trainer::restore(const Archive& saved) {
  const Archive current = checkpoint();
  check_same_run(saved, current);
  for (const NamedTensor& part : current.tensors) {
    if (!part.name.starts_with("carried.") &&
        std::ranges::count(saved.tensors, part.name, &NamedTensor::name) == 0) {
      fail("cannot resume: ", saved.origin, " has no '", part.name, "'");
    }
  }
  SavedProgress progress;
  load(saved, progress, {.strict = false});
  load(saved, adam_, {.strict = false});
  if (steps() < 0) fail("cannot resume: ", saved.origin, " is at step ", steps());
  tokens_ = progress.tokens;
  skipped_in_a_row_ = progress.skipped_in_a_row;
  task_.carried = progress.carried;
}

RunResult train(Task& task, const TrainOptions& options, const RunOptions& run) {
  return Run(task, options, run).go();
}

}  // namespace ferry::models
