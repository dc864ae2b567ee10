// Learns to name the first symbol of a sequence, and fails unless it has.
#include <ferry/ferry.h>
using namespace ferry;

struct Recall : nn::Module<Recall> {
  nn::LookupTable symbols{5, 16};
  nn::LSTM lstm{16, 32};
  nn::Linear head{32, 5};
  FERRY_MEMBERS(symbols, lstm, head);

  Tensor forward(const Tensor& ids) const { return head(select(lstm(symbols(ids)).output, 0, -1)); }
};

int main() {
  Recall model;
  nn::Adam adam(model, {.lr = 1e-2});
  const auto loss = [&model] {
    const Tensor ids = randint({6, 32}, 0, 5);
    return cross_entropy(model(ids), select(ids, 0, 0));
  };
  while (adam.steps() < 200) {
    loss().backward();
    adam.step();
  }

  const NoGrad no_grad;
  const Tensor last = loss();
  return last.item<double>() < 0.05 && !last.requires_grad() ? 0 : 1;
}
