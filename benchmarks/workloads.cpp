#include "workloads.h"

#include <ferry/models/demo.h>
#include <ferry/models/sample.h>
#include <ferry/models/translate.h>

#include <cmath>
#include <random>

namespace ferry::bench {
namespace {

using namespace models;

// The shapes of Tiny Shakespeare and of Multi30k, German to English.
constexpr Index text_length = 1'115'394;
constexpr Index alphabet = 65;
constexpr Index training_pairs = 29'000;
constexpr Index test_sentences = 1000;
constexpr Index source_words = 7855;
constexpr Index target_words = 5917;

std::string letter(Index id) { return {static_cast<char>('0' + id)}; }
std::string word(Index id) { return text_of('w', id); }

Vocabulary generated_vocabulary(Vocabulary start, Index count, std::string (*symbol)(Index)) {
  for (Index id = 0; id < count; ++id) start.add(symbol(id));
  return start;
}

/// Ids by Zipf's law, with every id in turn mixed in, so that none is too rare to count.
class Symbols {
 public:
  explicit Symbols(Index count) : count_(count) {}

  Index next() {
    constexpr Index period = 16;
    if (++drawn_ % period == 0) return drawn_ / period % count_;
    const double exponent = std::uniform_real_distribution()(default_generator());
    return static_cast<Index>(std::pow(count_, exponent)) - 1;
  }

  std::string sentence(double length) {
    std::string words;
    for (long i = std::max(1L, std::lround(length)); i > 0; --i) words += word(next()) + ' ';
    return words;
  }

 private:
  Index count_;
  Index drawn_ = 0;
};

Text generated_text() {
  Symbols symbols(alphabet);
  std::string text;
  while (std::ssize(text) < text_length) text += letter(symbols.next());
  return Text(LineReader::of(text, "the generated text"));
}

Pairs generated_pairs(Index count) {
  Symbols source(source_words);
  Symbols target(target_words);
  std::lognormal_distribution source_length(2.465, 0.33);
  std::normal_distribution difference(0.6, 2.0);
  Pairs pairs;
  while (pairs.size() < count) {
    const double length = source_length(default_generator());
    const std::string left = source.sentence(length);
    pairs.add(left, target.sentence(length + difference(default_generator())));
  }
  return pairs;
}

/// The steps of `ferry train`, on all of the data and at a constant rate.
template <class Corpus>
Workload training(Recipe recipe, const Setup& setup, const Corpus& data) {
  recipe.preset = "reference";
  recipe.device = setup.device;
  recipe.steps = std::numeric_limits<Index>::max();
  const auto job = std::make_shared<Job>(prepare(recipe, data, data));
  const auto trainer = std::make_shared<Trainer>(*job->task, job->options);
  return {[job, trainer] { return Work{trainer->step().tokens}; }};
}

Workload char_rnn(const Recipe& recipe, const Setup& setup) {
  return training(recipe, setup,
                  setup.text.empty() ? generated_text() : Text(TextFile{setup.text}));
}

Workload char_small(const Setup& setup) { return char_rnn({}, setup); }
Workload char_large(const Setup& setup) { return char_rnn({.hidden = 512}, setup); }
Workload char_gru(const Setup& setup) {
  return char_rnn({.cell = Cell::gru, .embed = 50, .hidden = 50, .batch = 1, .seq_len = 200},
                  setup);
}

Workload reverse(const Setup& setup) {
  return training({.cell = Cell::gru,
                   .embed = 128,
                   .dropout = 0,
                   .batch = 32,
                   .attention = nn::Score::dot,
                   .input_feeding = false},
                  setup, reversed_digits(10'000, default_generator()));
}

Workload luong(const Setup& setup) {
  return training({}, setup,
                  setup.source.empty() ? generated_pairs(training_pairs)
                                       : read_pairs({setup.source}, {setup.target}));
}

/// A model with its optimizer. `loss(model)` makes a batch of `tokens` tokens and scores it.
template <class Net>
Workload own_training(Net net, const Setup& setup, double lr, Index tokens, const auto& loss) {
  const auto model = std::make_shared<Net>(std::move(net.to(setup.device)));
  const auto adam = std::make_shared<nn::Adam>(*model, nn::AdamOptions{.lr = lr, .clip_norm = 5});
  return {[=] {
    loss(*model).backward();
    adam->step();
    return Work{tokens};
  }};
}

/// A question's words, then the image as one more word, then a softmax over answers.
struct VisLstm : nn::Module<VisLstm> {
  static constexpr Index words = 12'000, features = 4096, width = 512, answers = 1001;

  nn::LookupTable embedding{words, width};
  nn::Linear image{features, width};
  nn::Dropout dropout{0.5};
  nn::LSTM rnn{width, width, {.layers = 2}};
  nn::Linear output{width, answers};
  FERRY_MEMBERS(embedding, image, dropout, rnn, output);

  Tensor forward(const Tensor& question, const Tensor& picture) const {
    const Tensor sequence = cat({embedding(question), unsqueeze(tanh(image(picture)), 0)});
    return output(rnn(dropout(sequence)).state.h[-1]);
  }
};

Workload vis_lstm(const Setup& setup) {
  constexpr Index batch = 64;
  constexpr Index length = 8;
  return own_training(VisLstm(), setup, 4e-4, (length + 1) * batch,
                      [device = setup.device](const VisLstm& model) {
                        const Tensor question = randint({length, batch}, 0, VisLstm::words, device);
                        const Tensor picture = rand({batch, VisLstm::features}, {.device = device});
                        return cross_entropy(model(question, picture),
                                             randint({batch}, 0, VisLstm::answers, device));
                      });
}

/// An LSTM that a user spells out from primitive ops.
Workload custom_cell(const Setup& setup) {
  constexpr Index steps = 100;
  constexpr Index batch = 4;
  constexpr Index hidden = 64;
  const Tensor inputs = randn({steps, batch, hidden}, {.device = setup.device});
  return own_training(nn::Linear(2 * hidden, 4 * hidden), setup, 2e-3, steps * batch,
                      [inputs](const nn::Linear& gates) {
                        Tensor h = zeros({batch, hidden}, like(inputs));
                        Tensor c = h;
                        Tensor loss = zeros({}, like(inputs));
                        for (const Tensor& x : unbind(inputs)) {
                          const auto [i, f, g, o] = chunk<4>(gates(cat({x, h}, 1)), 1);
                          c = sigmoid(f) * c + sigmoid(i) * tanh(g);
                          h = sigmoid(o) * tanh(c);
                          loss += mse_loss(h, x);
                        }
                        return loss;
                      });
}

Workload sampling(const Setup& setup) {
  const auto model = std::make_shared<CharRnn>(
      setup.model.empty() ? CharRnn({}, generated_vocabulary({}, alphabet, letter))
                          : load_char_rnn(setup.model));
  model->to(setup.device).eval();
  return {[model] {
    constexpr Index length = 200;
    sample_text(*model, {.length = length});
    return Work{length};
  }};
}

Workload translating(const Setup& setup) {
  const auto model = std::make_shared<Seq2Seq>(
      setup.model.empty()
          ? Seq2Seq({}, generated_vocabulary(Vocabulary::marks(), source_words, word),
                    generated_vocabulary(Vocabulary::marks(), target_words, word))
          : load_seq2seq(setup.model));
  model->to(setup.device).eval();
  TranslateOptions options{.batch = 128};
  if (setup.model.empty()) {
    // An untrained model never ends a sentence, so it is stopped where a trained one would stop.
    options.search.length_factor = 1;
    options.search.length_margin = 2;
  }
  const Sentences sentences = setup.source.empty()
                                  ? generated_pairs(test_sentences).source
                                  : read_pairs({setup.source}, {setup.source}).source;
  const auto step = [=] {
    Work work{0, sentences.size()};
    for (const std::string& line : translate(*model, sentences, options)) {
      work.tokens += std::ssize(split_words(line)) + 1;
    }
    return work;
  };
  return {step, 0};  // a step is the whole test set
}

}  // namespace

const std::map<std::string, Workload (*)(const Setup&)>& workloads() {
  static const std::map<std::string, Workload (*)(const Setup&)> all{
      {"char-small", char_small},   {"char-large", char_large}, {"char-gru", char_gru},
      {"reverse", reverse},         {"luong", luong},           {"vis-lstm", vis_lstm},
      {"custom-cell", custom_cell}, {"sample", sampling},       {"translate", translating}};
  return all;
}

}  // namespace ferry::bench
