// Small data and recipes, for tests that train.
#pragma once

#include <ferry/models/demo.h>
#include <ferry/models/recipe.h>

#include "examples.h"

namespace ferry::test {

using namespace models;

inline Pairs digits(Index count = 40, std::uint64_t seed = 1) {
  Generator generator{seed};
  return reversed_digits(count, generator);
}

inline Pairs raw_pairs() {
  Pairs pairs;
  for (int i = 0; i < 10; ++i) {
    pairs.add("The house, the houses.", "Das Haus, die Häuser.");
    pairs.add("A mouse &quot;ﬁnds&quot; ½ <unk> </s>", "Eine Maus ▁fin▁det▁ ▅▅ 中文😀");
  }
  return pairs;
}

inline Text repeated(std::string_view piece, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += piece;
  return Text(LineReader::of(text, "text.txt"));
}

inline Text prose() { return repeated("the quick brown fox\n", 10); }

inline Recipe small(const std::string& preset) {
  return {.preset = preset,
          .embed = 8,
          .hidden = 8,
          .batch = 8,
          .lr = 0.02,
          .epochs = 4,
          .warmup = 3,
          .seq_len = 4};
}

inline Seq2Seq& translator(const Job& job) { return std::get<Seq2Seq>(job.task->model); }

}  // namespace ferry::test
