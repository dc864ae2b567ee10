// The one trainer, for any Task.
#pragma once

#include <ferry/models/run_folder.h>
#include <ferry/models/task.h>

namespace ferry::models {

enum class Criterion : std::uint8_t { loss, bleu };

struct TrainOptions {
  double lr = 2e-3;
  double clip = 5;   ///< the limit on the gradient's norm; 0 for none
  Index epochs = 0;  ///< with 0, the rate does not fall
  Index steps = 0;   ///< if not 0, the run ends after this many updates, whatever `epochs` says
  std::uint64_t seed = 1;

  Index warmup = 0;         ///< the first updates, over which the rate rises from 0
  double decay = 0.5;       ///< the last share of the epochs, over which it falls linearly to 0
  double weight_decay = 0;  ///< AdamW's
  Index accumulate = 1;     ///< batches in an update; each of their tokens counts the same
  /// If not 0, the decay of a moving average of the weights, which is what is validated and kept.
  double average = 0;

  Criterion keep_best = Criterion::loss;
  bool valid_bleu = false;  ///< whether to measure BLEU even if the best is kept by loss
  Index valid_beam = 5;
  Index patience = 0;  ///< if not 0, the run ends this many validations after its best
};

/// AdamW on a task, one update at a time. The seed and the number of a step decide its batch, its
/// dropout and its rate. Under mpirun, all ranks must make the same calls.
class Trainer {
 public:
  /// The task must outlive the trainer. Throws if ranks differ in data, model or options.
  Trainer(Task& task, const TrainOptions& options);

  /// Trains on the next batch, and returns its loss without waiting for it. An update whose
  /// gradient is not finite is skipped and has no loss; after several in a row this throws.
  Task::Loss step();
  /// Calls `use` while the task's model is as it would be kept: in evaluation mode, and with the
  /// averaged weights if there are any.
  void with_result(const std::function<void()>& use);
  double validation_loss();
  /// Leaves the model that way for good.
  void finish() &&;

  Task& task() const { return task_; }
  Index steps() const { return adam_.steps(); }
  Index steps_per_epoch() const { return steps_per_epoch_; }
  Index last_step() const { return last_step_; }
  Index tokens() const { return tokens_.value; }

  /// The model's file, with all that it takes to go on from here.
  Archive checkpoint() const;
  /// Throws if the checkpoint comes from other data or another model.
  void restore(const Archive& saved);

 private:
  void switch_to(bool training);
  Task::Loss add_gradients();

  Task& task_;
  std::uint64_t seed_;
  Index accumulate_, steps_per_epoch_, last_step_;
  std::string settings_;
  DataParallel parallel_;
  nn::AdamW adam_;
  std::optional<nn::WeightAverage> average_;
  Counter tokens_, skipped_in_a_row_;
};

struct Progress {
  Report report;  ///< its loss is the mean since the last one in the folder
  Index last_step;
  double epoch;  ///< how many are done
  bool best;     ///< whether this validation is the best so far
};

/// Of several ranks, only the first uses its folder and is told of progress.
struct RunOptions {
  std::filesystem::path folder{};  ///< without one, nothing is written
  bool resume = false;
  Index save_every = 0;  ///< steps between validating and saving; 0 for once an epoch
  /// Called at the start, about ten times a second, and after each validation.
  std::function<void(const Progress&)> on_progress{};
  /// Asked after each step. If it says so on any rank, the run saves a checkpoint and returns.
  std::function<bool()> should_stop{};
};

struct RunResult {
  bool finished;
  Index steps;
  double best_loss;  ///< of the best model, on the validation data
  std::optional<double> best_bleu;
  bool out_of_patience;  ///< whether that is why it finished
};

/// Trains to the last step, or until patience runs out. The task's model is left with the latest
/// weights, or their average, in evaluation mode.
RunResult train(Task& task, const TrainOptions& options, const RunOptions& run = {});

}  // namespace ferry::models
