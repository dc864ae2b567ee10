// Named sets of settings. docs/commands.md lists them.
#pragma once

#include <ferry/models/trainer.h>

namespace ferry::models {

struct TextPreset {
  std::string name;
  CharConfig model;
  TrainOptions training;
  Index batch, seq_len;
  Index fewest_batches = 0;  ///< in an epoch; the batch shrinks to give that many
};

struct PairPreset {
  std::string name;
  Seq2SeqConfig model;
  TrainOptions training;
  BatchLimits batch;
  PairObjective objective{};
  Index subwords = 0;
  Index min_count = 2;
  Index fewest_batches = 0;
};

/// The first of each list is the default.
const std::vector<TextPreset>& text_presets();
const std::vector<PairPreset>& pair_presets();

}  // namespace ferry::models
