// A model with its data: all that the trainer needs to know about either.
#pragma once

#include <ferry/models/model.h>

#include <memory>

namespace ferry::models {

/// Values by the name of their flag.
using Settings = std::map<std::string, std::string>;

class Task {
 public:
  struct Loss {
    Tensor mean;
    Index tokens;
  };

  explicit Task(Model initial) : model(std::move(initial)) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// In batches.
  virtual Index steps_per_epoch() const = 0;
  /// The loss on one batch. Which batch that is depends on nothing but the arguments, so a run can
  /// be resumed anywhere; `order` is the same stream throughout an epoch.
  virtual Loss loss(Index epoch, Index batch, Generator order) = 0;
  /// With the model in evaluation mode.
  virtual double validation_loss() const = 0;
  /// The same for BLEU, if the task is one of translating.
  virtual double validation_bleu(Index /*beam*/) const { fail("train: this task has no BLEU"); }
  /// The data and its batching, which a resumed run must repeat.
  virtual Settings settings() const = 0;

  Model model;
  RecurrentState carried;  ///< from one batch to the next, if the batches continue each other
};

/// The text is cut into `batch` streams that are read side by side, `steps` characters at a time.
std::unique_ptr<Task> make_task(CharRnn model, Text training, Text validation, Index batch,
                                Index steps);

/// What a batch of pairs is scored by.
struct PairObjective {
  double label_smoothing = 0;
  /// The share of the batches in which the decoder reads the true words, and not its own.
  double teacher_forcing = 1;
};

/// Batches hold pairs of like length, and are drawn anew for each epoch.
std::unique_ptr<Task> make_task(Seq2Seq model, Pairs training, Pairs validation, BatchLimits limits,
                                PairObjective objective = {});

}  // namespace ferry::models
