// A training loop of your own on any number of processes: `mpirun -n 3 example-distributed`. An
// LSTM learns to find the largest digit of a string. The commented lines are all that differs from
// a loop for one process, and the weights are the same to rounding.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

struct Largest : nn::Module<Largest> {
  nn::LookupTable digits{10, 16};
  nn::LSTM lstm{16, 32};
  nn::Linear head{32, 10};
  FERRY_MEMBERS(digits, lstm, head);

  /// From strings [time, batch] to the logits of their largest digits.
  Tensor forward(const Tensor& strings) const { return head(lstm(digits(strings)).output[-1]); }
};

int main(int argc, char** argv) try {
  manual_seed(1);
  Largest model;
  nn::Adam adam(model, {.lr = 1e-2});
  model.to(ranks::device(argc > 1 ? argv[1] : "auto"));  // a GPU for each rank
  DataParallel parallel(model);                          // one model on all of them

  double loss = 0;
  for (int step = 1; step <= 100; ++step) {
    const Tensor strings = ranks::share(randint({6, 64}, 0, 10), 1);  // this rank's part
    const Tensor mine = cross_entropy(model(strings), max(strings, 0));
    loss = parallel.backward(mine, strings.size(1)).loss.item();  // in place of mine.backward()
    adam.step();
    if (ranks::is_first() && step % 20 == 0) std::cout << "step " << step << ": " << loss << '\n';
  }
  return loss < 0.3 ? 0 : 1;
} catch (const std::exception& error) {
  if (const auto message = ranks::give_up(error.what())) std::cerr << *message << '\n';
  return 2;
}
