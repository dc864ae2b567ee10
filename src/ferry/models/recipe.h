// From data and a few choices to a task that is ready to train.
#pragma once

#include <ferry/models/trainer.h>

namespace ferry::models {

std::vector<std::string> preset_names();

/// Whatever is not set comes from the preset, or for the model's shape from `init`.
struct Recipe {
  std::string preset = "reference";
  std::filesystem::path init{};  ///< a model to fine-tune; symbols that it lacks are added to it

  std::optional<Cell> cell{};
  std::optional<Index> layers{}, embed{}, hidden{};
  std::optional<double> dropout{};
  std::optional<Index> batch{};
  std::optional<double> lr{}, clip{};
  std::optional<Index> epochs{};
  std::optional<Index> steps{};  ///< without `epochs`, the rate stays constant

  // For char-rnn.
  std::optional<Index> seq_len{};

  // For seq2seq.
  std::optional<nn::Score> attention{};
  std::optional<bool> bidirectional{}, input_feeding{};
  std::optional<Index> min_count{};
  std::optional<Index> max_tokens{};  ///< without `batch`, the only limit on a batch

  std::uint64_t seed = 1;
  Device device = Device::cpu();
};

struct Job {
  std::unique_ptr<Task> task;
  TrainOptions options;
  std::vector<std::string> notes;  ///< what was done with the data, for the user to read
};

/// Without validation text, the last 5% is held out.
Job prepare(const Recipe& recipe, Text training, std::optional<Text> validation = {});

/// Without validation pairs, a seeded 5% (at most 1,000) is held out. Pairs with an empty side are
/// not trained on.
Job prepare(const Recipe& recipe, Pairs training, std::optional<Pairs> validation = {});

}  // namespace ferry::models
