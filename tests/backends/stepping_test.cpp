// One sequence a step at a time, where a worker computes each next recurrent product on a guess.
#include <sys/wait.h>

#include <thread>

#include "support.h"

namespace ferry::test {
namespace {

constexpr Index width = 8;
constexpr Index steps = 300;  // enough for a worker to wake up and take part

class [[nodiscard]] WithThreads {
 public:
  explicit WithThreads(int count) { set_threads(count); }
  ~WithThreads() { set_threads(usual_); }
  WithThreads(const WithThreads&) = delete;
  WithThreads& operator=(const WithThreads&) = delete;

 private:
  int usual_ = threads();
};

/// `meddle(t, state)` comes before each step.
Tensor stepped(const nn::Recurrent& layers, const Tensor& inputs,
               const std::function<void(Index, RecurrentState&)>& meddle = {}) {
  const NoGrad no_grad;
  RecurrentState state;
  std::vector<Tensor> outputs;
  for (Index t = 0; t < inputs.size(0); ++t) {
    if (meddle) meddle(t, state);
    auto [output, next] = layers.step(inputs[t], state);
    outputs.push_back(std::move(output));
    state = std::move(next);
  }
  return stack(outputs);
}

TEST_CASE("steps give the same bits on any number of threads, whatever changes between them") {
  for (const auto& [cell, hidden, layers] :
       {std::tuple{Cell::lstm, 101, 6}, {Cell::gru, 112, 2}, {Cell::rnn, 190, 1}}) {
    const auto on = [&, cell = cell, hidden = hidden, layers = layers](int count) {
      const WithThreads threads(count);
      manual_seed(1);
      nn::Recurrent rnn(cell, width, hidden, {.layers = layers});
      return stepped(rnn, randn({steps, 1, width}), [&](Index t, RecurrentState& state) {
        if (t % 50 == 10) state.h = state.h / 2;
        if (t % 50 == 20) state.h.assign(-state.h);
        if (t % 50 == 30) rnn.weights(0).weight_hh.assign(-rnn.weights(0).weight_hh);
        if (t % 50 == 35) rnn.weights(0).bias_hh.assign(-rnn.weights(0).bias_hh);
        if (t % 50 == 40) state = {};
      });
    };
    const Tensor serial = on(1);
    for (const int count : {2, 3}) CHECK(same(on(count), serial));
  }
}

TEST_CASE("threads that step through one model each get their own result") {
  const nn::LSTM lstm(width, 96, {.layers = 2});
  const Tensor inputs = randn({4, steps, 1, width});
  std::vector<Tensor> results(inputs.size(0));
  {
    const WithThreads threads(2);
    std::vector<std::jthread> users;
    for (Index i = 0; i < inputs.size(0); ++i)
      users.emplace_back([&, i] { results[i] = stepped(lstm, inputs[i]); });
  }
  const WithThreads one(1);
  for (Index i = 0; i < inputs.size(0); ++i) CHECK(same(results[i], stepped(lstm, inputs[i])));
}

TEST_CASE("a process that forks between steps goes on in both") {
  const WithThreads threads(2);
  const nn::LSTM lstm(width, 96, {.layers = 2});
  const Tensor inputs = randn({steps, 1, width});
  const Tensor expected = stepped(lstm, inputs);
  pid_t child = -1;
  const Tensor result = stepped(lstm, inputs, [&](Index t, RecurrentState& /*state*/) {
    if (t == steps / 2) child = fork();
  });
  if (child == 0) _exit(same(result, expected) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(same(result, expected));
}

}  // namespace
}  // namespace ferry::test
