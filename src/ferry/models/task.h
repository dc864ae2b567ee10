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
  /// be resumed anywhere; `order` is the same stream throughout an epoch. With several ranks it is
  /// the loss on this one's share, and an empty share has no tokens.
  virtual Loss loss(Index epoch, Index batch, Generator order) = 0;
  /// With the model in evaluation mode. All ranks call it, and the first one's answer counts.
  virtual double validation_loss() const = 0;
  /// The same for BLEU, if the task is one of translating.
  virtual double validation_bleu(Index /*beam*/) const { fail("train: this task has no BLEU"); }
  /// The data and its batching, which a resumed run must repeat.
  virtual Settings settings() const = 0;
  /// What else decides the loss, which all ranks must have alike.
  virtual Settings objective() const { return {}; }

  Model model;
  /// From one batch to the next, if they continue each other: `ranks::share` of the sequences.
  RecurrentState carried;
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
