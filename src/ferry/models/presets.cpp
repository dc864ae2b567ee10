#include <ferry/models/presets.h>

namespace ferry::models {

// "reference" is what the benchmarks compare with other frameworks. It never changes.

const std::vector<TextPreset>& text_presets() {
  static const std::vector<TextPreset> all{
      // After AWD-LSTM: dropout on the recurrent weights, and averaged weights.
      {.name = "awd",
       .model = {.layers = 2, .embed = 64, .hidden = 384, .dropout = 0.1, .weight_dropout = 0.2},
       .training = {.lr = 4e-3,
                    .clip = 1,
                    .epochs = 10,
                    .warmup = 100,
                    .weight_decay = 0.1,
                    .average = 0.998},
       .batch = 32,
       .seq_len = 100,
       .fewest_batches = 100},

      {.name = "reference",
       .model = {.cell = Cell::lstm, .layers = 2, .embed = 64, .hidden = 128, .dropout = 0},
       .training = {.lr = 2e-3, .clip = 5, .epochs = 20},
       .batch = 50,
       .seq_len = 50},
  };
  return all;
}

const std::vector<PairPreset>& pair_presets() {
  static const std::vector<PairPreset> all{
      // After LIUM's model for Multi30k.
      {.name = "lium",
       .model = {.cell = Cell::gru,
                 .embed = 128,
                 .hidden = 256,
                 .attention = nn::Score::additive,
                 .input_feeding = false,
                 .dropout = 0.3,
                 .decoder = Decoder::conditional,
                 .wide_encoder = true,
                 .layer_norm = true,
                 .tie = Tie::output,
                 .embed_dropout = 0.3,
                 .context_dropout = 0.3},
       .training = {.lr = 2e-3,
                    .clip = 1,
                    .epochs = 40,
                    .warmup = 200,
                    .weight_decay = 0.1,
                    .average = 0.999,
                    .keep_best = Criterion::bleu},
       .batch = {.sentences = 64},
       .objective = {.label_smoothing = 0.1},
       .subwords = 10'000,
       .fewest_batches = 100},

      {.name = "reference",
       .model = {.cell = Cell::lstm,
                 .layers = 1,
                 .embed = 256,
                 .hidden = 256,
                 .bidirectional = true,
                 .attention = nn::Score::general,
                 .input_feeding = true,
                 .dropout = 0.3},
       .training = {.lr = 2e-3, .clip = 5, .epochs = 10},
       .batch = {.sentences = 64}},

      // The sample of pytorch-seq2seq.
      {.name = "reverse",
       .model = {.cell = Cell::gru,
                 .embed = 128,
                 .hidden = 256,
                 .attention = nn::Score::dot,
                 .input_feeding = false,
                 .dropout = 0},
       .training = {.lr = 1e-3, .clip = 5, .epochs = 6},
       .batch = {.sentences = 32},
       .objective = {.teacher_forcing = 0.5},
       .min_count = 1},

      // The shapes of fairseq's `lstm` and `lstm_luong_wmt_en_de`.
      {.name = "luong",
       .model = {.embed = 512, .hidden = 512, .bidirectional = false, .dropout = 0.1},
       .training = {.lr = 1e-3, .clip = 5, .epochs = 10},
       .batch = {.tokens = 2000}},
      {.name = "luong-wmt",
       .model =
           {.layers = 4, .embed = 1000, .hidden = 1000, .bidirectional = false, .dropout = 0.1},
       .training = {.lr = 1e-3, .clip = 5, .epochs = 10, .warmup = 1000, .accumulate = 4},
       .batch = {.tokens = 2000}},
  };
  return all;
}

}  // namespace ferry::models
