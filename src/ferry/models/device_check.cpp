#include <ferry/models/beam_search.h>
#include <ferry/models/char_rnn.h>
#include <ferry/models/device_check.h>

namespace ferry::models {
namespace {

constexpr Index symbols = 40;

Vocabulary filled(Vocabulary vocabulary) {
  while (vocabulary.size() < symbols) vocabulary.add(text_of(vocabulary.size()));
  return vocabulary;
}

Tensors loss_and_gradients(const Tensor& loss, const Tensors& parameters) {
  loss.backward();
  Tensors results{loss};
  for (const Tensor& parameter : parameters) results.push_back(parameter.grad());
  return results;
}

Tensors char_rnn(Device device) {
  CharRnn model({.embed = 16, .hidden = 32, .dropout = 0.1}, filled({}));
  const Tensor text = randint({21, 8}, 0, symbols);
  const auto [logits, state] = model.to(device)(slice(text, 0, 0, -1));
  Tensors results =
      loss_and_gradients(cross_entropy(logits, slice(text, 0, 1)), model.parameters());
  results.push_back(sample(model.eval()(text[-1], state).output));
  return results;
}

Tensors translator(const Seq2SeqConfig& config, Device device) {
  Seq2Seq model(config, filled(Vocabulary::marks()), filled(Vocabulary::marks()));
  std::vector<Ids> sentences;
  for (const Index length : {3, 9, 1, 6}) {
    sentences.push_back(randint({length}, mark_count, symbols).to_vector<Id>());
  }
  const PairBatch batch = PairBatch::of(sentences, sentences);
  const Tensor loss =
      cross_entropy(model.to(device)(batch), batch.targets, {.label_smoothing = 0.1});
  Tensors results = loss_and_gradients(loss, model.parameters());
  // Scores rather than words, which rounding may swap when two are nearly as likely.
  const BeamOptions brief{.length_factor = 0, .length_margin = 3};
  for (const auto& hypotheses : beam_search(model.eval(), sentences, brief)) {
    results.push_back(tensor<double>(hypotheses.front().score));
  }
  return results;
}

Tensors seq2seq(Device device) { return translator({.embed = 16, .hidden = 32}, device); }

Tensors conditional_seq2seq(Device device) {
  return translator({.cell = Cell::gru,
                     .embed = 16,
                     .hidden = 32,
                     .attention = nn::Score::additive,
                     .input_feeding = false,
                     .decoder = Decoder::conditional,
                     .wide_encoder = true,
                     .layer_norm = true,
                     .tie = Tie::output},
                    device);
}

}  // namespace

std::vector<DeviceFinding> check_models(Device device) {
  return {compare_with_cpu("char-rnn", device, char_rnn),
          compare_with_cpu("seq2seq", device, seq2seq),
          compare_with_cpu("conditional seq2seq", device, conditional_seq2seq)};
}

}  // namespace ferry::models
