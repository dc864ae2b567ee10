// Tensors in the graph, changing them in place, and printing.
#include <ferry/backends/sim/sim.h>

#include "small_stack.h"
#include "support.h"

namespace ferry::test {
namespace {

Tensor leaf(const Literal<float>& values) { return tensor<float>(values).set_requires_grad(); }

TEST_CASE("gradients add up until they are cleared") {
  const Tensor x = leaf({1, 2});
  CHECK(!x.grad().defined());
  sum(x * x).backward();
  const Tensor first = x.grad();
  (x * 3).backward(tensor<Index>({1, 10}));
  CHECK(same(x.grad(), {5, 34}));
  CHECK(same(first, {2, 4}));
  x.clear_grad();
  CHECK(!x.grad().defined());
}

TEST_CASE("each leaf's gradient is its own, so it can be changed in place") {
  const Tensor a = leaf({1, 2}), b = leaf({3, 4}), c = leaf({5, 6});
  const Tensor seed = ones({2});
  (a + b).backward(seed);
  sum(c).backward();
  for (const Tensor& x : {a, b, c}) x.grad().assign(x.grad() / 2);
  for (const Tensor& x : {a, b, c}) CHECK(same(x.grad(), {0.5, 0.5}));
  CHECK(same(seed, {1, 1}));
}

TEST_CASE("detach and NoGrad cut the graph") {
  const Tensor x = leaf({1, 2});
  sum(x * x.detach()).backward();
  CHECK(same(x.grad(), {1, 2}));
  const auto state = detach(std::vector{RecurrentState{x * 2}});
  CHECK(!state[0].h.requires_grad());
  CHECK(same(state[0].h, {2, 4}));
  const NoGrad no_grad;
  CHECK(!(x * x).requires_grad());
}

TEST_CASE("a kept graph gives the same gradients again") {
  for_each_device([](Device device) {
    for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
      const auto layer = to(device, nn::Recurrent(cell, 2, 3));
      const Tensor x = randn({4, 2, 2}).set_requires_grad();
      const Tensor loss = cross_entropy(layer_norm(layer(x).output), randint({4, 2}, 0, 3));
      loss.backward({.keep_graph = true});
      const Tensor once = x.grad();
      loss.backward();
      CHECK(same(x.grad(), 2 * once));
      CHECK_FAILS(loss.backward(), "freed this graph");
    }
  });
}

TEST_CASE("misuse of backward is explained") {
  const Tensor x = leaf({1, 2});
  CHECK_FAILS(x.backward(), "backward", "one element", "[2]");
  CHECK_FAILS(x.backward(ones({3})), "backward", "[3]", "[2]");
  CHECK_FAILS(ones({}).backward(), "backward", "requires a gradient");
  CHECK_FAILS(arange(2).set_requires_grad(), "int64");
  CHECK_FAILS((x * 2).set_requires_grad(), "detach");
  CHECK_FAILS(x.item(), "item", "[2]");
  CHECK_FAILS(Tensor().shape(), "undefined");
}

TEST_CASE("a value that changed after the forward pass is an error, not a wrong gradient") {
  using Use = std::function<Tensor(const Tensor&, const Tensor&)>;
  const auto changed_after = [](const Use& use, const Tensor& value) {
    const Tensor loss = sum(use(leaf({{1, 2}, {3, 4}}), value));
    value[0].assign(value[1]);
    return fails([&] { loss.backward(); }, {"changed after the forward pass"});
  };
  using In = const Tensor&;
  const Tensor ids = tensor<Index>({1, 0});
  CHECK(changed_after([](In x, In y) { return x * y; }, ones({2})));
  CHECK(changed_after([](In x, In y) { return x / y; }, ones({2})));
  CHECK(changed_after([](In x, In y) { return matmul(x, y); }, ones({2, 2})));
  CHECK(changed_after([](In x, In y) { return linear(y, x); }, ones({2, 2})));
  CHECK(changed_after([](In x, In y) { return where(y, x, 0); }, ids > 0));
  CHECK(changed_after([](In x, In y) { return lookup(x, y); }, ids));
  CHECK(changed_after([](In x, In y) { return cross_entropy(x, y); }, ids));

  const Tensor y = tanh(leaf({1}));
  y.detach().assign(zeros({}));
  CHECK_FAILS(y.backward(), "changed");

  const nn::GRU gru(2, 2);
  nn::SGD sgd(gru);
  const Tensor stale = sum(gru(ones({3, 1, 2})).output);
  sum(gru(ones({3, 1, 2})).output).backward();
  sgd.step();
  CHECK_FAILS(stale.backward(), "optimizer step");
}

TEST_CASE("a parameter that moved after the forward pass is an error too") {
  nn::Linear layer(2, 1);
  const Tensor stale = layer(ones({2}));
  layer.to(Device::sim());
  CHECK_FAILS(stale.backward(), "moved");
  layer(ones({2})).backward();
  CHECK(same(layer.weight.grad(), {{1, 1}}));
}

TEST_CASE("assign writes through views, and copes with overlap") {
  for_each_device([](Device device) {
    const Tensor x = tensor<float>({{1, 2}, {3, 4}}, device);
    x.assign(transpose(x));
    x[1].assign(tensor<Index>(9));
    CHECK(same(x, {{1, 3}, {9, 9}}));
    CHECK_FAILS(x.assign(ones({3})), "assign", "[3]", "[2, 2]");
    CHECK_FAILS(broadcast_to(x[0], {2, 2}).assign(x), "assign", "broadcast");
    CHECK_FAILS(x.assign(leaf(1)), "assign", "no gradient");
    CHECK_FAILS((leaf(1) * 2).assign(zeros({})), "assign", "graph");
  });
}

TEST_CASE("+= rebinds a handle, and changes a parameter only where no gradient is lost") {
  Tensor x = ones({2});
  const Tensor other_handle = x;
  x += 1;
  CHECK(same(x, {2, 2}));
  CHECK(same(other_handle, {1, 1}));

  Parameter weight(x), frozen(x, false);
  CHECK_FAILS(weight -= 1, "NoGrad");
  CHECK_FAILS(frozen += weight, "NoGrad");
  const Tensor same_weight = weight;
  const NoGrad no_grad;
  weight -= 1;
  CHECK(same(same_weight, {1, 1}));
  CHECK(weight.requires_grad());
}

TEST_CASE("parameters are shared by tie alone") {
  const Parameter original(ones({2}));
  const Parameter copy = original.clone();
  Parameter tied(zeros({2}));
  tied.tie(original);
  original.assign(full({}, 5));
  CHECK(same(tied, {5, 5}));
  CHECK(same(copy, {1, 1}));
  CHECK_FAILS(Parameter(ones({3})).tie(original), "tie", "[3]", "[2]");
}

TEST_CASE("a parameter takes over a tensor's memory only if nothing else can see it") {
  Tensor alone = ones({2});
  const std::byte* address = alone.array().address();
  CHECK(Parameter(std::move(alone)).array().address() == address);

  const Tensor kept = ones({2});
  Parameter(kept, true).assign(zeros({}));
  Parameter(kept.detach()).assign(zeros({}));
  CHECK(same(kept, {1, 1}));
  CHECK_FALSE(kept.requires_grad());
}

TEST_CASE("detach cuts a parameter off too") {
  const Parameter weight(full({1}, 3));
  (weight * detach(weight)).backward();
  CHECK(same(weight.grad(), {3}));
}

TEST_CASE("map_tensors changes each defined tensor of a nest, and leaves the original") {
  const std::vector<Tensor> given{ones({2}), {}};
  const auto doubled = map_tensors(given, [](const Tensor& x) { return x * 2; });
  CHECK(same(doubled[0], {2, 2}));
  CHECK_FALSE(doubled[1].defined());
  CHECK(same(given[0], {1, 1}));
}

TEST_CASE("a graph's memory is freed by backward, or with its last tensor") {
  const auto layer = to(Device::sim(), nn::LSTM(4, 4));
  const std::size_t before = sim::bytes_in_use();
  layer(ones({5, 3, 4}));
  CHECK(sim::bytes_in_use() == before);
  const Tensor loss = sum(layer(ones({50, 3, 4})).output);
  loss.backward();
  layer.clear_grad();
  const std::size_t with_loss = sim::bytes_in_use() - before;
  const Tensor scalar = zeros({}, like(loss));
  CHECK(sim::bytes_in_use() - before == 2 * with_loss);
}

TEST_CASE("a million tensor ops need no deep stack" * doctest::test_suite("long")) {
  constexpr int length = 1'000'000;
  for (const bool with_backward : {false, true}) {
    const Tensor x = leaf(1);
    on_small_stack([&] {
      Tensor y = x;
      for (int i = 0; i < length; ++i) y = y + x;
      if (with_backward) y.backward();
    });
    CHECK((with_backward ? x.grad().item() == length + 1 : !x.grad().defined()));
  }
}

TEST_CASE("printing") {
  CHECK(text_of(Tensor()) == "tensor(undefined)");
  CHECK(text_of(leaf(0.123456)) == "tensor(0.12346, float32, cpu, requires_grad)");
  CHECK(text_of(arange(2, Device::sim()) > 0) == "tensor([false,  true], bool, sim)");
  CHECK(text_of(zeros({0, 2})) == "tensor([], shape=[0, 2], float32, cpu)");
  CHECK(text_of(transpose(tensor<Index>({{1, -20}, {3, 4}}))) ==
        "tensor([[  1,   3],\n"
        "        [-20,   4]], int64, cpu)");
  CHECK(text_of(arange(1001)) ==
        "tensor([   0,    1,    2, ...,  998,  999, 1000], shape=[1001], int64, cpu)");
  CHECK(text_of(nn::Sequential(nn::LookupTable(5, 2, {.frozen = true}), nn::Linear(2, 3))) ==
        "0.weight  [5, 2] float32 cpu frozen\n"
        "1.weight  [3, 2] float32 cpu\n"
        "1.bias    [3] float32 cpu\n"
        "19 parameters");
}

}  // namespace
}  // namespace ferry::test
