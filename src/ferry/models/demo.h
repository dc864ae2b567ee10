// A task that needs no files: reversing strings of digits.
#pragma once

#include <ferry/models/recipe.h>

namespace ferry::models {

/// Strings of 1 to 10 digits, each paired with its reverse. None of them is among `except`.
Pairs reversed_digits(Index count, Generator& generator, const Pairs& except = {});

struct DemoResult {
  Pairs unseen;
  std::vector<std::string> answers;  ///< the model's, for each of them
  Index right;
};

/// Trains a small seq2seq model to reverse digits, and tests it on strings that it has not seen.
DemoResult run_demo(std::uint64_t seed, Device device, const RunOptions& run = {});

}  // namespace ferry::models
