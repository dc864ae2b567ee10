// Losses, optimizers, clipping and schedules, beyond what PyTorch's results cover.
#include "gradients.h"

namespace ferry::test {
namespace {

TEST_CASE("the loss's gradient overwrites logits only when nobody can see them") {
  for_each_device([](Device device) {
    const Tensor x = randn({3, 5}, {.device = device}).set_requires_grad();
    const Tensor targets = tensor<Index>({4, 0, 2});
    const Tensor held = x * 2;
    cross_entropy(held, targets).backward();
    CHECK(same(held, x * 2));
    const Tensor once = clone(x.grad());

    const Tensor loss = cross_entropy(x * 2, targets);
    loss.backward({.keep_graph = true});
    loss.backward();
    CHECK(near(x.grad(), 3 * once));
  });
}

TEST_CASE("a weight average follows its formula, moves with the model and swaps back exactly") {
  for_each_device([](Device device) {
    nn::Linear layer(1, 1, {.bias = false});
    nn::WeightAverage average(layer, 0.15);
    const auto update_with = [&](double weight) {
      layer.weight.assign(tensor<double>(weight));
      average.update();
    };
    update_with(10);  // keeps nothing of the start
    update_with(20);  // keeps a tenth
    layer.to(device);
    update_with(-1);
    average.swap();
    CHECK(near(flatten(layer.weight), {0.15 * 19 - 0.85}));
    average.swap();
    CHECK(layer.weight.item() == -1);
    CHECK(state_dict(average).front().name == "average.weight");
    CHECK_FAILS(nn::WeightAverage(layer, 1), "decay");
  });
}

TEST_CASE("a snapshot outlasts training, any number of times, and keeps ties") {
  for_each_device([](Device device) {
    std::array layers{nn::Linear(2, 2), nn::Linear(2, 2)};
    layers[1].weight.tie(layers[0].weight);
    to(device, layers);
    const Tensor before = clone(layers[0].weight.detach());
    const Archive best = nn::snapshot(layers);
    CHECK(best.tensors[0].tensor.device() == Device::cpu());
    CHECK(best.tensors[0].tensor.identity() == best.tensors[2].tensor.identity());
    nn::SGD sgd(layers, {.lr = 1});
    for (int round = 0; round < 2; ++round) {
      sum(layers[1](ones({2}))).backward();
      sgd.step();
      CHECK(near(layers[0].weight, before - 1));
      load(best, layers);
      CHECK(same(layers[0].weight, before));
    }
  });
}

struct Example {
  std::vector<int> words;
  std::size_t number;
};

static_assert(nn::DataSet<std::vector<Example>&> && nn::DataSet<std::span<const Example>>);
static_assert(!nn::DataSet<std::vector<Example>>, "its batches would dangle");

TEST_CASE("a batch makes tensors of its examples' parts") {
  const std::vector<Example> examples{{{1, 2}, 7}, {{3}, 8}, {{}, 9}};
  const auto batches = nn::ordered_batches(examples, 2);
  REQUIRE(batches.size() == 2);
  CHECK(same(batches[0].stacked(&Example::number), {7, 8}));
  CHECK(same(batches[0].padded(&Example::words, -1, Padding::left).values, {{1, -1}, {2, 3}}));
  CHECK(batches[1].padded(&Example::words).lengths == Lengths{0});
  CHECK(&batches[1][0] == &examples[2]);
  const auto row = [](const Example& example) { return full({2}, example.number); };
  CHECK(same(batches[0].stacked(row), {{7, 7}, {8, 8}}));

  const Tensors frames{ones({2, 3}), ones({1, 3})};
  CHECK(nn::bucketed_batches(frames, 5)[0].padded().lengths == Lengths{1, 2});
  CHECK(nn::shuffled_batches(std::span(examples).first(0), 2).empty());
  CHECK_FAILS(nn::ordered_batches(examples, 0), "size", "at least 1");
}

TEST_CASE("shuffled batches hold each example once, and differ unless the seed is the same") {
  std::vector<Example> examples(43);
  for (std::size_t i = 0; i < examples.size(); ++i) examples[i] = {std::vector<int>(i % 3), i};
  for (const bool bucketed : {false, true}) {
    Index mixed = 0;
    const auto order = [&](Generator generator) {
      std::vector<Index> numbers;
      mixed = 0;
      for (const auto& batch : bucketed
                                   ? nn::bucketed_batches(examples, 5, &Example::words, generator)
                                   : nn::shuffled_batches(examples, 5, generator)) {
        CHECK((batch.size() == 5 || batch.size() == 3));
        const auto [shortest, longest] = std::ranges::minmax(batch.padded(&Example::words).lengths);
        mixed += shortest != longest ? 1 : 0;
        for (Index i = 0; i < batch.size(); ++i) numbers.push_back(Index(batch[i].number));
      }
      return numbers;
    };
    CHECK(std::ranges::is_permutation(order({1}), arange(43).to_vector<Index>()));
    CHECK(order({1}) == order({1}));
    CHECK(order({1}) != order({2}));
    CHECK((mixed <= 2) == bucketed);  // only where one length ends and the next begins
  }
}

TEST_CASE("weight dropout has one mask for a whole sequence, and none in evaluation") {
  for_each_device([](Device device) {
    nn::GRU dropping(3, 4, {.weight_dropout = 0.5});
    nn::GRU plain(3, 4);
    load({state_dict(dropping)}, plain);
    const Tensor x = randn({5, 2, 3});
    CHECK(near(dropping.to(device).eval()(x).output, plain(x).output));

    const Parameter& weight = plain.weights(0).weight_hh;
    manual_seed(2);
    const Tensor mask = dropout(ones(weight.shape()), 0.5);
    weight.assign(weight.detach() * mask);
    manual_seed(2);
    const Tensor output = dropping.train()(x).output;
    CHECK(near(output, plain(x).output));
    sum(output).backward();
    sum(plain(x).output).backward();
    CHECK(near(dropping.weights(0).weight_hh.grad(), weight.grad() * mask));
  });
}

TEST_CASE("gradients of the losses") {
  for_each_device([](Device device) {
    const Tensor x = variable({2, 3, 4}, device), weight = variable({4}, Device::cpu(), 0.5, 2);
    const Tensor soft = variable({2, 3, 4}, Device::cpu(), 0, 1);
    const Tensor ids = tensor<Index>({{0, 1, 3}, {2, 3, 1}});
    for (const Reduce reduce : {Reduce::mean, Reduce::sum, Reduce::none}) {
      for (const ClassLossOptions& options : {ClassLossOptions{.reduce = reduce},
                                              {.ignore = 1, .reduce = reduce},
                                              {1, weight, 0.2, reduce}}) {
        CHECK(has_right_gradients([&] { return cross_entropy(x, ids, options); }, {x, weight}));
        CHECK(has_right_gradients([&] { return nll_loss(x, ids, options); }, {x, weight}));
      }
      const BinaryLossOptions options{weight, weight, reduce};
      CHECK(has_right_gradients([&] { return mse_loss(x, soft, reduce); }, {x, soft}));
      CHECK(has_right_gradients([&] { return binary_cross_entropy(sigmoid(x), soft, options); },
                                {x, soft, weight}));
      CHECK(has_right_gradients([&] { return binary_cross_entropy_with_logits(x, soft, options); },
                                {x, soft, weight}));
    }
  });
}

TEST_CASE("targets that are all padding give zero loss and zero gradients") {
  for_each_device([](Device device) {
    for (const Index pad : {0, -100}) {
      for (const ClassLossOptions& options : {ClassLossOptions{pad}, {pad, ones({3}), 0.1}}) {
        for (const auto loss_of : {cross_entropy, nll_loss}) {
          const Tensor x =
              tensor<double>({{1, 2, 3}, {-inf, -inf, -inf}}, device).set_requires_grad();
          const Tensor loss = loss_of(x, full({2}, pad, {DType::int64, device}), options);
          loss.backward();
          CHECK(same(loss, 0));
          CHECK(same(x.grad(), zeros({2, 3})));
        }
      }
    }
    CHECK(same(cross_entropy(zeros({0, 3}, {.device = device}), arange(0)), 0));
  });
}

TEST_CASE("losses stay finite and exact for confident predictions") {
  for_each_device([](Device device) {
    const Tensor x = tensor<float>({1e4, -1e4}, device).set_requires_grad();
    CHECK(same(cross_entropy(x, tensor<Index>(1)), 2e4));
    CHECK(
        same(binary_cross_entropy_with_logits(x, zeros({2}), {.reduce = Reduce::none}), {1e4, 0}));
    const Tensor cut_off = binary_cross_entropy(sigmoid(x), zeros({2}), {.reduce = Reduce::none});
    CHECK(same(cut_off, {100, 0}));
    sum(cut_off).backward();
    CHECK(all(isfinite(x.grad())).item<bool>());
  });
}

TEST_CASE("accuracy counts the targets that are not ignored, from any device") {
  for_each_device([](Device device) {
    const Tensor scores = tensor<float>({{{2, 1}, {0, 1}}, {{5, 3}, {4, 0}}}, device);
    const Tensor targets = tensor<Index>({{0, 0}, {0, -1}});
    CHECK(near(accuracy(scores, targets, {.ignore = -1}), 2.0 / 3));
    CHECK(same(accuracy(scores, targets, {.ignore = -1, .reduce = Reduce::sum}), 2));
    CHECK(same(accuracy(scores, abs(targets), {.reduce = Reduce::none}), {{1, 0}, {1, 0}}));
    CHECK(same(accuracy(scores, zeros_like(targets), {.ignore = 0}), 0));
    CHECK_FAILS(accuracy(scores, targets), "accuracy", "target -1");
    CHECK_FAILS(accuracy(scores, targets[0]), "accuracy", "[2, 2, 2]", "[2]");
  });
}

TEST_CASE("losses name what is wrong with their arguments") {
  CHECK_FAILS(cross_entropy(zeros({3}), tensor<Index>(-100)), "3 classes", "{.ignore = -100}");
  const Tensor x = zeros({2, 3});
  CHECK_FAILS(cross_entropy(x, arange(3)), "cross_entropy", "[2, 3]", "[3]");
  CHECK_FAILS(cross_entropy(x, zeros({2})), "cross_entropy", "targets", "float32");
  CHECK_FAILS(cross_entropy(x, arange(2, 4), {.ignore = -1}), "cross_entropy", "target 3");
  CHECK_FAILS(nll_loss(x, arange(2), {.weight = ones({2})}), "nll_loss", "class weights", "[3]");
  CHECK_FAILS(cross_entropy(x, arange(2), {.label_smoothing = 2}), "smoothing", "2");
  CHECK_FAILS(mse_loss(x, zeros({2, 1})), "mse_loss", "[2, 3]", "[2, 1]");
  CHECK_FAILS(binary_cross_entropy(x + 2, x), "with_logits");
}

TEST_CASE("a step with an infinite or NaN gradient changes nothing, but clears the gradients") {
  for_each_device([](Device device) {
    for (const double bad : {inf, not_a_number}) {
      const auto layer = to(device, nn::Linear(2, 2));
      nn::Adam adam(layer, {.clip_norm = 1});
      const Tensor before = clone(layer.bias);
      sum(layer(full({2}, bad))).backward();
      CHECK(!adam.step().applied);
      CHECK(same(layer.bias, before));
      CHECK(!layer.weight.grad().defined());

      sum(layer(ones({2}))).backward();
      const auto [applied, norm] = adam.step();
      CHECK(applied);
      CHECK(norm == doctest::Approx(std::sqrt(6)));
      CHECK(near(layer.bias, before - 1e-3, 1e-6));  // a first step, as if none was skipped
      CHECK(adam.steps() == 2);
    }
  });
}

TEST_CASE("gradients whose squares overflow are clipped, not skipped") {
  const Parameter weight(zeros({2}));
  nn::SGD sgd(weight, {.lr = 1, .clip_norm = 5});
  weight.set_grad(tensor<float>({3e30, 4e30}));
  CHECK(sgd.step().applied);
  CHECK(near(weight, {-3, -4}));
}

TEST_CASE("a finite gradient whose square overflows does not turn weights into NaN") {
  for_each_device([](Device device) {
    for (const auto& rule : {nn::Rule::of(nn::AdamOptions{}), nn::Rule::of(nn::RMSpropOptions{})}) {
      const Parameter weight(zeros({2}, {.device = device}));
      nn::Optimizer optimizer(weight, rule);
      for (const float gradient : {1e30F, 1.0F}) {
        weight.set_grad(tensor<float>({gradient, 1}));
        optimizer.step();
      }
      CHECK(all(isfinite(weight)).item<bool>());
    }
  });
}

TEST_CASE("frozen and unused parameters are left alone, even by weight decay") {
  std::array layers{nn::Linear(2, 2), nn::Linear(2, 2), nn::Linear(2, 2)};
  layers[0].freeze();
  nn::AdamW adamw(layers, {.lr = 0.1});
  const auto changed_by_a_step = [&] {
    Tensors before;
    for (const auto& layer : layers) before.push_back(clone(layer.weight));
    sum(layers[1](layers[0](ones({2})))).backward();
    adamw.step();
    std::string changed;
    for (int i = 0; i < 3; ++i) changed += same(layers[i].weight, before[i]) ? '-' : 'x';
    return changed;
  };
  CHECK(changed_by_a_step() == "-x-");
  layers[0].freeze(false);
  layers[1].freeze();
  CHECK(changed_by_a_step() == "x--");
}

TEST_CASE("schedules scale the rate by the number of steps") {
  const Parameter weight(zeros({}));
  nn::SGD sgd(weight, {.lr = 2, .schedule = nn::warmup(2, nn::linear_decay(1, 3))});
  Values rates;
  for (int step = 0; step < 7; ++step) {
    rates.push_back(sgd.lr());
    weight.backward();
    sgd.step();
  }
  CHECK(near(rates, Values{1, 2, 2, 2, 1, 0, 0}));
  CHECK(same(weight, -8));

  const nn::Schedule schedule = nn::inverse_sqrt(4);
  CHECK(near(Values{schedule(0), schedule(3), schedule(15)}, Values{0.25, 1, 0.5}));
}

TEST_CASE("optimizers name a bad option") {
  const nn::Linear layer(1, 1);
  CHECK_FAILS(nn::Adam(layer, {.lr = -1}), "lr", "-1");
  CHECK_FAILS(nn::Adam(layer, {.beta2 = 1}), "beta2");
  CHECK_FAILS(nn::SGD(layer, {.nesterov = true}), "nesterov", "momentum");
  CHECK_FAILS(nn::RMSprop(layer).set_lr(not_a_number), "lr");
  CHECK_FAILS(nn::SGD(nn::Dropout()), "no parameters");
  CHECK_FAILS(nn::clip_grad_norm(layer.parameters(), 0), "clip_grad_norm", "above 0");
  CHECK_FAILS(nn::linear_decay(5, 2), "linear_decay");
}

}  // namespace
}  // namespace ferry::test
