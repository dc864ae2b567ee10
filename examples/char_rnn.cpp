// A GRU that reads and writes one character at a time, from loops that you own. Its text is so
// short that it learns the phrases by heart, and strings them together anew.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

constexpr std::string_view text = R"(the ferry leaves the harbour when the morning tide is high,
the ferry takes the baker and his baskets full of rye.
the gulls go with the ferry and the fog goes with the foam,
and when the tide is low again the ferry brings them home.
)";
constexpr std::string_view alphabet = "abcdefghijklmnopqrstuvwxyz ,.\n";

/// A batch of one, on the CPU.
Tensor id_of(char letter) { return tensor<Index>({static_cast<Index>(alphabet.find(letter))}); }

struct CharRNN : nn::Module<CharRNN> {
  nn::LookupTable letters{alphabet.size(), 16};
  nn::GRU gru{16, 48};
  nn::Linear head{48, alphabet.size()};
  FERRY_MEMBERS(letters, gru, head);

  /// The logits of the next character, and the state to read it with.
  RecurrentResult forward(const Tensor& id, const RecurrentState& state) const {
    const auto [output, next_state] = gru.step(letters(id), state);
    return {head(output), next_state};
  }
};

/// Reads the text once, by truncated backpropagation through time, and gives the mean loss.
double train_epoch(const CharRNN& model, nn::Optimizer& optimizer) {
  constexpr std::size_t window = 24;
  double total = 0;
  RecurrentState state;
  for (std::size_t start = 1; start < text.size(); start += window) {
    std::vector<Tensor> losses;
    for (std::size_t t = start; t < std::min(start + window, text.size()); ++t) {
      const auto [logits, next_state] = model(id_of(text[t - 1]), state);
      losses.push_back(cross_entropy(logits, id_of(text[t])));
      state = next_state;
    }
    const Tensor loss = sum(stack(losses));
    loss.backward();
    optimizer.step();
    total += loss.item();
    state = detach(state);  // the memory goes on into the next window, but gradients stop here
  }
  return total / (text.size() - 1);
}

/// Goes on from `written` until it has `length` characters.
std::string complete(const CharRNN& model, std::string written, std::size_t length) {
  const NoGrad no_grad;
  RecurrentState state;
  for (std::size_t t = 1; t < length; ++t) {
    const auto [logits, next_state] = model(id_of(written[t - 1]), state);
    if (t == written.size()) written += alphabet[sample(logits, {.top_p = 0.8}).item<Index>()];
    state = next_state;
  }
  return written;
}

/// The share of the six-letter stretches of `verse` that the text has too.
double familiarity(std::string_view verse) {
  double found = 0;
  for (std::size_t t = 0; t + 6 <= verse.size(); ++t) {
    if (text.contains(verse.substr(t, 6))) ++found;
  }
  return found / (verse.size() - 5);
}

int main(int argc, char** argv) try {
  manual_seed(1);
  CharRNN model;
  nn::Adam adam(model, {.lr = 1e-2, .clip_norm = 5});
  model.to(argc > 1 ? Device::parse(argv[1]) : Device::best());
  std::cout << model.parameter_count() << " parameters on " << model.device() << '\n';

  double loss = 0;
  for (int epoch = 1; epoch <= 60; ++epoch) {
    loss = train_epoch(model, adam);
    if (epoch % 10 == 0) std::cout << "epoch " << epoch << ": loss " << loss << '\n';
  }

  const std::string verse = complete(model, "the ferry", text.size());
  std::cout << '\n' << verse << "\n\nfamiliarity: " << familiarity(verse) << '\n';
  return loss < 0.3 && familiarity(verse) > 0.8 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
