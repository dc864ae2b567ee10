// A single sequence on several cores: in steps, a worker computes each next recurrent product on a
// guess, and over many steps, the layers run as a wavefront.
#include <sys/wait.h>

#include <thread>

#include "support.h"

namespace ferry::test {
namespace {

constexpr Index width = 8;
constexpr Index steps = 300;  // enough for a worker to wake up and take part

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

TEST_CASE("single steps give the bits of a whole sequence, from rows or from a table") {
  constexpr Index length = 40;  // long enough for the table's product to be kept
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    for (const auto& [hidden, bias, dtype] : {std::tuple{1, true, DType::float32},
                                              {7, false, DType::float32},
                                              {50, true, DType::float64},
                                              {128, true, DType::float32},
                                              {520, true, DType::float32}}) {
      nn::Recurrent rnn(cell, width, hidden, {.layers = 2, .bias = bias});
      nn::LookupTable table(30, width);
      set_precision(dtype, rnn, table);
      const NoGrad no_grad;
      const Tensor ids = cast(randint({length, 1}, 0, 30), bias ? DType::int64 : DType::int32);
      const auto whole = rnn(table(ids));
      CHECK(same(stepped(rnn, table(ids)), whole.output));
      RecurrentState state;
      for (Index t = 0; t < length; ++t) state = rnn.step(table(ids[t]), state).state;
      CHECK(same(state.h, whole.state.h));
      if (cell == Cell::lstm) CHECK(same(state.c, whole.state.c));
    }
  }
}

TEST_CASE("a first step reads no recurrent weight, as in a whole sequence") {
  nn::LSTM lstm(width, 4);
  lstm.weights(0).weight_hh.assign(full({}, INFINITY));
  const Tensor x = randn({1, 1, width});
  CHECK(same(stepped(lstm, x), lstm(x).output));
}

TEST_CASE("threads that step through one model each get their own result") {
  const nn::LSTM lstm(width, 96, {.layers = 2});
  const Tensor inputs = randn({4, steps, 1, width});
  std::vector<Tensor> results(inputs.size(0));
  {
    const WithThreads threads(2);
    std::vector<std::jthread> users;
    users.reserve(results.size());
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

struct Trial {
  Cell cell;
  Index hidden, layers;
  enum { plain, carried, tied, lowest_frozen, looked_up } kind;
};

/// The results and all gradients for one sequence, alone or as the first of a batch of two.
std::vector<Tensor> trained_on(const Trial& trial, Index batch, DType dtype) {
  constexpr Index length = 203;
  manual_seed(1);
  nn::Recurrent rnn(trial.cell, trial.hidden, trial.hidden, {.layers = trial.layers});
  set_precision(dtype, rnn);
  if (trial.kind == Trial::tied) rnn.weights(1).weight_hh.tie(rnn.weights(0).weight_hh);
  const bool frozen = trial.kind == Trial::lowest_frozen;
  for (Parameter* weight : {&rnn.weights(0).weight_ih, &rnn.weights(0).weight_hh,
                            &rnn.weights(0).bias_ih, &rnn.weights(0).bias_hh})
    weight->set_requires_grad(!frozen);
  Tensor x = randn({length, 1, trial.hidden}, {dtype}).set_requires_grad(!frozen);
  const Tensor h = randn({trial.layers, 1, trial.hidden}, {dtype}).set_requires_grad();
  const Tensor ids = randint({length, 1}, 0, 20);
  const auto repeated = [batch](const Tensor& one) { return cat(std::vector(batch, one), 1); };

  const auto [output, state] =
      rnn(trial.kind == Trial::looked_up ? lookup(slice(squeeze(x, 1), 0, 0, 20), repeated(ids))
                                         : repeated(x),
          {trial.kind == Trial::carried ? repeated(h) : Tensor()});
  std::vector results{select(output, 1, 0), select(state.h, 1, 0)};
  const Tensor loss = mean(sin(results[0])) + mean(square(results[1]));
  loss.backward({.keep_graph = true});
  loss.backward();
  std::vector leaves = rnn.parameters();
  leaves.insert(leaves.end(), {x, h});
  for (const Tensor& leaf : leaves) {
    if (leaf.grad().defined()) results.push_back(leaf.grad());
  }
  return results;
}

TEST_CASE("a wavefront gives what a batch does, and the same bits on any number of threads") {
  for (const Trial& trial :
       {Trial{Cell::lstm, 90, 2, Trial::plain}, Trial{Cell::gru, 50, 3, Trial::carried},
        Trial{Cell::lstm, 20, 3, Trial::carried}, Trial{Cell::gru, 100, 2, Trial::tied},
        Trial{Cell::rnn, 33, 3, Trial::lowest_frozen},
        Trial{Cell::rnn, 160, 2, Trial::looked_up}}) {
    const auto on = [&](int count, Index batch, DType dtype) {
      const WithThreads threads(count);
      return trained_on(trial, batch, dtype);
    };
    const auto all_near = [](const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                             double tolerance) {
      REQUIRE(actual.size() == expected.size());
      for (std::size_t i = 0; i < actual.size(); ++i)
        CHECK(near(actual[i], expected[i], tolerance));
    };
    all_near(on(2, 1, DType::float64), on(2, 2, DType::float64), 1e-13);
    for (const int count : {2, 3})
      all_near(on(count, 1, DType::float32), on(1, 1, DType::float32), 0);
  }
}

TEST_CASE("a frozen weight that a wavefront's backward pass does not read may change before it") {
  nn::LSTM lstm(width, 4, {.layers = 2});
  const Tensor& frozen = lstm.weights(0).weight_ih.set_requires_grad(false);
  const Tensor x = randn({steps, 1, width});
  sum(lstm(x).output).backward();
  const Tensor once = clone(lstm.weights(0).weight_hh.grad());
  const Tensor loss = sum(lstm(x).output);
  frozen.assign(zeros({}));
  loss.backward();
  CHECK(same(lstm.weights(0).weight_hh.grad(), 2 * once));
}

}  // namespace
}  // namespace ferry::test
