// A small Transformer language model. Its lines are palindromes, such as "31415926|62951413", so
// to finish one it must look ever further back, and at last to the very first digit.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

constexpr std::string_view symbols = "0123456789|";
constexpr Index mirror = symbols.find('|');
constexpr Index digits = 8;  // on each side of the mirror
constexpr Index line_length = 2 * digits + 1;
constexpr Index width = 32;

/// New lines [time, batch], on the CPU.
Tensor palindromes(Index count) {
  const Tensor half = randint({digits, count}, 0, 10);
  return cat({half, full({1, count}, mirror, like(half)), flip(half, 0)});
}

/// A pre-norm block: each half reads a normalized copy of `x`, and adds its result to `x`.
struct DecoderBlock : nn::Module<DecoderBlock> {
  nn::LayerNorm attention_norm{width}, feed_norm{width};
  nn::MultiHeadAttention attention{width, 2};
  nn::Linear widen{width, 2 * width}, narrow{2 * width, width};
  FERRY_MEMBERS(attention_norm, feed_norm, attention, widen, narrow);

  Tensor forward(Tensor x) const {
    x += attention(attention_norm(x), {.causal = true}).output;
    return x + narrow(gelu(widen(feed_norm(x))));
  }
};

struct Transformer : nn::Module<Transformer> {
  // The tokens' rows are the output weights too, so they start small, and the logits with them.
  nn::LookupTable tokens{0.2 * randn({symbols.size(), width})};
  nn::LookupTable positions{0.2 * randn({line_length, width})};
  std::array<DecoderBlock, 2> blocks;
  nn::LayerNorm final_norm{width};
  nn::Linear head{width, symbols.size(), {.bias = false}};
  FERRY_MEMBERS(tokens, positions, blocks, final_norm, head);

  Transformer() { head.weight.tie(tokens.weight); }

  /// From ids [time, batch] to the logits of the symbol after each.
  Tensor forward(const Tensor& ids) const {
    Tensor x = tokens(ids) + positions(unsqueeze(arange(ids.size(0)), 1));
    for (const DecoderBlock& block : blocks) x = block(x);
    return head(final_norm(x));
  }
};

/// Adds the likeliest symbol to each line until the lines are whole.
Tensor complete(const Transformer& model, Tensor lines) {
  const NoGrad no_grad;
  while (lines.size(0) < line_length) {
    const Tensor next = argmax(slice(model(lines), 0, -1));
    lines = cat({lines, copy_to(lines.device(), next)});
  }
  return lines;
}

int main(int argc, char** argv) try {
  constexpr Index steps = 300;
  manual_seed(1);
  Transformer model;
  nn::AdamW adam(
      model,
      {.lr = 4e-3, .clip_norm = 1, .schedule = nn::warmup(20, nn::cosine_decay(steps - 20))});
  model.to(argc > 1 ? Device::parse(argv[1]) : Device::best());
  std::cout << model.parameter_count() << " parameters on " << model.device() << '\n';

  // The first half of a line is random, so the best expected loss is 7/16 ln 10 = 1.007.
  for (Index step = 1; step <= steps; ++step) {
    const Tensor lines = palindromes(16);
    const Tensor loss = cross_entropy(model(slice(lines, 0, 0, -1)), slice(lines, 0, 1));
    loss.backward();
    adam.step();
    if (step % 50 == 0) std::cout << "step " << step << ": loss " << loss.item() << '\n';
  }

  const Tensor lines = palindromes(100);
  const Tensor written = complete(model, slice(lines, 0, 0, digits + 1));
  for (Index line = 0; line < 4; ++line) {
    std::cout << '\n';
    for (const Index id : select(written, 1, line).to_vector<Index>()) std::cout << symbols[id];
  }
  const double perfect = mean(all(written == lines, 0)).item();
  std::cout << "\nshare of new lines finished without a mistake: " << perfect << '\n';
  return perfect > 0.9 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
