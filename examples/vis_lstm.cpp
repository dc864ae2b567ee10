// VIS+LSTM (Ren, Kiros and Zemel, 2015) answers a question about an image, which it reads as one
// more word of the question. A scene here is four facts: the shapes of a left and a right thing,
// and then their colours.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

enum Word : Index { pad, what, colour, is, on, the, left, right, thing, word_count };

constexpr Index fact_count = 4;
constexpr Index choices = 4;  // of shape, and of colour
constexpr Index width = 32;

/// Every possible scene, as [256, facts].
Tensor all_scenes() {
  return floor_divide(unsqueeze(arange(256), 1), tensor<Index>({64, 16, 4, 1})) % choices;
}

Tensor shuffled(const Tensor& x, int axis) { return index_select(x, axis, randperm(x.size(axis))); }

struct Batch {
  Tensor images;     ///< [batch, features]: noisy detectors, in place of a ConvNet's last layer
  Tensor questions;  ///< [time, batch], padded on the left
  Tensor answers;    ///< [batch]: the shapes are numbered first, then the colours
};

/// Draws scenes, and asks for one fact of each. All of it is on the CPU.
Batch draw(const Tensor& scenes, Index size) {
  const Tensor wordings = tensor<Index>({{pad, what, is, on, the, left},
                                         {pad, what, is, on, the, right},
                                         {what, colour, is, the, left, thing},
                                         {what, colour, is, the, right, thing}});
  const Tensor facts = index_select(scenes, 0, randint({size}, 0, scenes.size(0)));
  const Tensor asked = randint({size}, 0, fact_count);
  const Tensor features = flatten(one_hot(facts, choices), 1);
  const Tensor answers = facts + tensor<Index>({0, 0, choices, choices});
  return {.images = features + 0.1 * randn(features.shape()),
          .questions = transpose(index_select(wordings, 0, asked)),
          .answers = flatten(gather(answers, 1, unsqueeze(asked, 1)))};
}

/// How many words the LSTM reads for each question, counting the image.
Lengths lengths_of(const Tensor& questions) {
  return {(sum(questions != pad, 0) + 1).to_vector<Index>(), Padding::left};
}

struct VisLSTM : nn::Module<VisLSTM> {
  nn::LookupTable words{word_count, width, {.padding = pad}};
  nn::Linear image_to_word{fact_count * choices, width};
  nn::LSTM lstm{width, width, {.layers = 2}};
  nn::Linear head{width, 2 * choices};
  FERRY_MEMBERS(words, image_to_word, lstm, head);

  /// The logits of the answers.
  Tensor forward(const Tensor& images, const Tensor& questions, const Lengths& lengths) const {
    // The image may come first too, but then this small model takes many times longer to learn.
    const Tensor last_word = unsqueeze(tanh(image_to_word(images)), 0);
    return head(lstm(cat({words(questions), last_word}), lengths).output[-1]);
  }
};

double score(const VisLSTM& model, const Batch& batch) {
  const NoGrad no_grad;
  const Tensor logits = model(batch.images, batch.questions, lengths_of(batch.questions));
  return accuracy(logits, batch.answers).item();
}

int main(int argc, char** argv) try {
  constexpr Index steps = 600;
  manual_seed(1);
  VisLSTM model;
  nn::Adam adam(model,
                {.lr = 2e-2, .clip_norm = 1, .schedule = nn::linear_decay(steps / 2, steps)});
  model.to(argc > 1 ? Device::parse(argv[1]) : Device::best());
  std::cout << model.parameter_count() << " parameters on " << model.device() << '\n';

  const Tensor scenes = shuffled(all_scenes(), 0);
  const Tensor seen = slice(scenes, 0, 0, 200), unseen = slice(scenes, 0, 200);
  for (Index step = 1; step <= steps; ++step) {
    const auto [images, questions, answers] = draw(seen, 32);
    const Tensor loss = cross_entropy(model(images, questions, lengths_of(questions)), answers);
    loss.backward();
    adam.step();
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << loss.item() << '\n';
  }

  // With either input taken from another example, a model that needs both can only guess.
  const auto [images, questions, answers] = draw(unseen, 500);
  const double held_out = score(model, {images, questions, answers});
  const double wrong_images = score(model, {shuffled(images, 0), questions, answers});
  const double wrong_questions = score(model, {images, shuffled(questions, 1), answers});
  std::cout << "\nheld-out accuracy:       " << held_out
            << "\nwith shuffled images:    " << wrong_images
            << "\nwith shuffled questions: " << wrong_questions << '\n';
  return held_out > 0.8 && wrong_images < 0.45 && wrong_questions < 0.45 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
