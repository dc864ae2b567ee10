// From data and a few choices to a task that is ready to train.
#pragma once

#include <ferry/models/presets.h>

namespace ferry::models {

/// Whatever is not set comes from the preset, or for the model's shape from `init`.
struct Recipe {
  std::string preset{};          ///< by default, the first of the model's presets
  std::filesystem::path init{};  ///< a model to fine-tune; symbols that it lacks are added to it

  std::optional<Cell> cell{};
  std::optional<Index> layers{}, embed{}, hidden{};
  std::optional<double> dropout{};
  std::optional<Index> batch{};
  std::optional<double> lr{}, clip{};
  std::optional<Index> epochs{};
  std::optional<Index> steps{};  ///< without `epochs`, the rate does not fall
  // As in TrainOptions.
  std::optional<Index> warmup{};
  std::optional<double> decay{}, weight_decay{};
  std::optional<Index> accumulate{};
  std::optional<double> average{};
  std::optional<Index> patience{};
  std::optional<double> embed_dropout{};
  std::optional<double> valid_fraction{};  ///< the share to hold out if there is no validation data

  // For char-rnn.
  std::optional<Index> seq_len{};
  std::optional<double> weight_dropout{};

  // For seq2seq.
  std::optional<nn::Score> attention{};
  std::optional<bool> bidirectional{}, input_feeding{};
  std::optional<Index> min_count{};
  std::optional<Index> max_tokens{};  ///< without `batch`, the only limit on a batch
  std::optional<Index> subwords{};    ///< how many to learn; 0 for whole words
  std::optional<Decoder> decoder{};
  std::optional<bool> wide_encoder{}, layer_norm{};
  std::optional<Tie> tie{};
  std::optional<double> context_dropout{};
  std::optional<double> label_smoothing{}, teacher_forcing{};
  std::optional<Criterion> keep_best{};
  std::optional<bool> valid_bleu{};
  std::optional<Index> valid_beam{};
  Subwords learned_subwords{};  ///< to use instead of learning some; see `subwords_of_run`

  std::uint64_t seed = 1;
  Device device = Device::cpu();
};

struct Job {
  std::unique_ptr<Task> task;
  TrainOptions options;
  std::vector<std::string> notes;  ///< what was done with the data, for the user to read
};

/// Those of the checkpoint in a training folder, if it has any. A run should be resumed with them,
/// since another version of SentencePiece may learn others.
Subwords subwords_of_run(const std::filesystem::path& folder);

/// Without validation text, the last `valid_fraction` is held out, by default 5%.
Job prepare(const Recipe& recipe, Text training, std::optional<Text> validation = {});

/// Without validation pairs, a seeded `valid_fraction` is held out, by default 5% but at most
/// 1,000. Pairs with an empty side are not trained on.
Job prepare(const Recipe& recipe, Pairs training, std::optional<Pairs> validation = {});

}  // namespace ferry::models
