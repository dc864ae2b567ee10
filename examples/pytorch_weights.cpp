// Reads a tagger that PyTorch saved, trains it further, and saves it for PyTorch. Nothing is
// converted: members with the same names have the same tensors. pytorch_weights.py is the other
// side.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

struct Tagger : nn::Module<Tagger> {
  nn::LookupTable words{10, 4};
  nn::LSTM lstm{4, 3, {.layers = 2, .bidirectional = true}};
  nn::LayerNorm norm{6};
  nn::Linear head{6, 3};
  FERRY_MEMBERS(words, lstm, norm, head);

  Tensor forward(const Tensor& ids) const { return head(norm(lstm(words(ids)).output)); }
};

/// The weights travel with an input and its result, so that the other side can check itself. For
/// the weights alone, `load(path, model)` and `save(path, model)` do.
struct Parcel {
  Tagger model;
  Tensor ids, logits;
  FERRY_MEMBERS(model, ids, logits);
};

int main(int argc, char** argv) try {
  if (argc != 3) fail("usage: ", argv[0], " FROM_PYTORCH TO_PYTORCH");
  Parcel parcel;
  load(argv[1], parcel);
  auto& [model, ids, logits] = parcel;
  model.to(Device::best());
  const bool agrees = allclose(model(ids), logits, 0, 1e-5);
  std::cout << "ferry " << (agrees ? "agrees with" : "differs from") << " PyTorch\n";

  const Tensor tags = ids % 3;
  nn::Adam adam(model, {.lr = 2e-2});
  for (int step = 0; step < 100; ++step) {
    cross_entropy(model(ids), tags).backward();
    adam.step();
  }
  logits = model(ids);
  save(argv[2], parcel);

  Parcel saved;
  load(argv[2], saved);
  const double learned = accuracy(saved.model(saved.ids), tags).item();
  std::cout << "saved, with an accuracy of " << learned << '\n';
  return agrees && learned == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
