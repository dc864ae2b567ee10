// What each command does with its flags. Each returns the exit status.
#pragma once

#include <ferry/models/recipe.h>
#include <ferry/models/sample.h>
#include <ferry/models/translate.h>

namespace ferry::cli {

/// One file of text, one table of pairs, or two aligned files. What is not given is empty.
struct DataFiles {
  std::string text, pairs, source, target;
};

struct Flags {
  std::string device = "auto";
  bool tf32 = false;
  std::optional<int> threads;
  std::optional<std::uint64_t> seed;
  std::string encoding = "UTF-8";

  std::string model;
  DataFiles data, valid;
  models::Recipe recipe;
  models::RunOptions run;
  models::SampleRequest sample;
  models::TranslateOptions translate;
  std::optional<Index> n_best;
  std::string plot;
  bool per_line = false;
  bool bleu = false;
  bool check = false;
};

int demo(const Flags& flags);
int train_char_rnn(const Flags& flags);
int train_seq2seq(const Flags& flags);
int sample(const Flags& flags);
int translate(const Flags& flags);
int eval(const Flags& flags);
int info(const Flags& flags);
int devices(const Flags& flags);

}  // namespace ferry::cli
