// A module of your own, and a training loop over shuffled batches of ragged sentences. Each has one
// verdict, "good" or "bad", which a "not" turns round only if it stands just before it.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

enum Word : Index { the, film, was, very, not_, good, bad, word_count };

struct Review {
  std::vector<Word> words;
  Index liked;
};

std::vector<Review> make_reviews(Index count, Generator draw) {
  std::vector<Review> reviews(count);
  for (auto& [words, liked] : reviews) {
    words.resize(2 + draw() % 9);
    for (Word& word : words) word = static_cast<Word>(draw() % good);
    const std::size_t verdict = 1 + draw() % (words.size() - 1);
    words[verdict] = draw() % 2 == 0 ? good : bad;
    liked = (words[verdict] == good) != (words[verdict - 1] == not_);
  }
  return reviews;
}

/// From [time, batch, width] to [batch, width]: an average that learns which steps to weigh.
struct AttentionPooling : nn::Module<AttentionPooling> {
  explicit AttentionPooling(Index width) : query(0.1 * randn({width})) {}

  Tensor forward(const Tensor& x, const Lengths& lengths) const {
    const Tensor weights = softmax(fill_padding(matmul(x, query), lengths, -INFINITY), 0);
    return sum(unsqueeze(weights, -1) * x, 0);
  }

  Parameter query;
  FERRY_MEMBERS(query);
};

struct Classifier : nn::Module<Classifier> {
  nn::LookupTable words{word_count, 8};
  nn::GRU gru{8, 12, {.bidirectional = true}};
  AttentionPooling pool{24};
  nn::Dropout dropout{0.1};
  nn::Linear head{24, 2};
  FERRY_MEMBERS(words, gru, pool, dropout, head);

  Tensor forward(const PaddedBatch& text) const {
    return head(dropout(pool(gru(words(text.values), text.lengths).output, text.lengths)));
  }
};

int main(int argc, char** argv) try {
  manual_seed(1);
  const std::vector<Review> training = make_reviews(800, {.seed = 2});
  const std::vector<Review> validation = make_reviews(500, {.seed = 3});
  const auto held_out = nn::ordered_batches(validation, 500).front();

  Classifier model;
  nn::Adam adam(model, {.lr = 1e-2, .clip_norm = 5});
  model.to(argc > 1 ? Device::parse(argv[1]) : Device::best());
  std::cout << model << '\n';

  double right = 0;
  for (int epoch = 1; epoch <= 6; ++epoch) {
    model.train();
    for (const auto& batch : nn::shuffled_batches(training, 32)) {
      cross_entropy(model(batch.padded(&Review::words)), batch.stacked(&Review::liked)).backward();
      adam.step();
    }

    model.eval();
    const NoGrad no_grad;
    const Tensor scores = model(held_out.padded(&Review::words));
    right = accuracy(scores, held_out.stacked(&Review::liked)).item();
    std::cout << "epoch " << epoch << ": held-out accuracy " << right << '\n';
  }
  return right > 0.97 ? 0 : 1;  // without word order, 0.8 is about the best
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
