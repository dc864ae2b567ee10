// The one trainer, for any Task.
#pragma once

#include <ferry/models/run_folder.h>
#include <ferry/models/task.h>

namespace ferry::models {

struct TrainOptions {
  double lr = 2e-3;
  double clip = 5;  ///< the limit on the gradient's norm; 0 for none
  /// The rate falls linearly to 0 over the second half of the epochs. With 0, it stays constant.
  Index epochs = 0;
  Index steps = 0;  ///< if not 0, the run ends after this many updates, whatever `epochs` says
  std::uint64_t seed = 1;
};

/// Adam on a task, one update at a time. The seed and the number of a step decide its batch, its
/// dropout and its rate.
class Trainer {
 public:
  /// The task must outlive the trainer.
  Trainer(Task& task, const TrainOptions& options);

  /// Trains on the next batch, and returns its loss without waiting for it. An update whose
  /// gradient is not finite is skipped and has no loss; after several in a row this throws.
  Task::Loss step();
  double validation_loss();

  Task& task() const { return task_; }
  Index steps() const { return adam_.steps(); }
  Index last_step() const { return last_step_; }
  Index tokens() const { return tokens_.value; }

  /// The model's file, with all that it takes to go on from here.
  Archive checkpoint() const;
  /// Throws if the checkpoint comes from other data or another model.
  void restore(const Archive& saved);

 private:
  void set_training(bool training);

  Task& task_;
  std::uint64_t seed_;
  Index last_step_;
  std::string settings_;
  nn::Adam adam_;
  Counter tokens_, skipped_in_a_row_;
};

struct Progress {
  Report report;  ///< its loss is the mean since the last one in the folder
  Index last_step;
  double epoch;  ///< how many are done
  bool best;     ///< whether the validation loss is the lowest so far
};

struct RunOptions {
  std::filesystem::path folder{};  ///< without one, nothing is written
  bool resume = false;
  Index save_every = 0;  ///< steps between validating and saving; 0 for once an epoch
  /// Called at the start, about ten times a second, and after each validation.
  std::function<void(const Progress&)> on_progress{};
  /// Asked after each step. If it says so, the run saves a checkpoint and returns.
  std::function<bool()> should_stop{};
};

struct RunResult {
  bool finished;
  Index steps;
  double best_loss;  ///< on the validation data
};

/// Trains to the last step. The task's model is left with the latest weights, in evaluation mode.
RunResult train(Task& task, const TrainOptions& options, const RunOptions& run = {});

}  // namespace ferry::models
