// The rules of to(device). What must not compile is in mistakes.cpp.
#include <ferry/backends/sim/sim.h>

#include <deque>
#include <unordered_map>

#include "language_model.h"

namespace ferry::test {
namespace {

const Device cpu = Device::cpu();
const Device sim = Device::sim();

template <class Nest>
Verdict all_on(Device device, const Nest& nest, std::size_t count) {
  const auto named = state_dict(nest);
  if (named.size() != count) return {text_of(named.size(), " tensors, expected ", count)};
  for (const auto& [name, tensor] : named) {
    if (tensor.device() != device) return {text_of(name, " is on ", tensor.device())};
  }
  return {};
}

constexpr std::size_t model_tensors = 11;

std::uint64_t transfers_in(const std::function<void()>& work) {
  const std::uint64_t before = sim.transfers();
  work();
  return sim.transfers() - before;
}

struct Tagger : nn::Module<Tagger> {
  nn::LookupTable words{10'000, 128};
  nn::LSTM lstm{128, 256, {.layers = 2, .bidirectional = true}};
  nn::Linear head{512, 17};
  FERRY_MEMBERS(words, lstm, head);

  Tensor forward(const Tensor& ids, const Lengths& lengths) const {
    return head(lstm(words(ids), lengths).output);
  }
};

struct Batch {
  Tensor ids;
  Lengths lengths;
  Tensor tags;
  FERRY_MEMBERS(ids, lengths, tags);
};

TEST_CASE("a tagger trains and is saved, with its batches left on the CPU") {
  manual_seed(1);
  constexpr Index pad = 0;
  const Tensor words = tensor<std::int64_t>({{11, 5, 9'999}, {12, 0, 8}, {13, 0, 0}});
  const Tensor tags = tensor<std::int64_t>({{1, 16, 4}, {2, pad, 7}, {3, pad, pad}});
  const std::vector<Batch> batches(15, {words, {3, 1, 2}, tags});
  const TemporaryFolder folder;

  Tagger model;
  nn::Adam adam(model, {.lr = 1e-3, .clip_norm = 5});
  model.to(Device::best());
  for (const auto& batch : batches) {
    cross_entropy(model(batch.ids, batch.lengths), batch.tags, {.ignore = pad}).backward();
    adam.step();
  }
  save(folder / "tagger.safetensors", model);

  Tagger loaded;
  load(folder / "tagger.safetensors", loaded.to(sim));
  const Tensor guesses = copy_to(cpu, argmax(loaded(words, batches[0].lengths)));
  CHECK(same(masked_fill(guesses, tags == pad, pad), tags));
}

/// One of each thing that a nest may hold.
struct Everything {
  static Tensor x() { return ones({2}); }

  std::vector<std::vector<Tensor>> vectors{{x()}, {x(), x()}};
  std::array<Tensor, 2> array{x(), Tensor()};
  std::deque<Tensor> deque{x()};
  std::map<std::string, Tensor> by_name{{"a", x()}};
  std::unordered_map<int, RecurrentState> by_number{{4, {x(), x()}}};
  std::optional<Tensor> some = x(), none;
  std::tuple<int, Tensor, std::pair<Tensor, std::string>> tuple{1, x(), {x(), "text"}};
  std::variant<std::monostate, int, Tensor> variant = x();
  std::unique_ptr<Tensor> unique = std::make_unique<Tensor>(x()), null;
  std::shared_ptr<Batch> shared = std::make_shared<Batch>(Batch{x(), {2, 1}, x()});
  std::filesystem::path path = "some/file";
  std::vector<bool> flags{true};
  FERRY_MEMBERS(vectors, array, deque, by_name, by_number, some, none, tuple, variant, unique, null,
                shared, path, flags);

  static constexpr std::size_t tensors = 15;
};

TEST_CASE("to moves any nest in place") {
  Everything everything;
  auto model = LanguageModel::from_seed(1);
  Tensor x = arange(3);
  for (const Device device : {sim, cpu}) {
    to(device, everything, model, x);
    CHECK(all_on(device, std::tie(everything, model, x), Everything::tensors + model_tensors + 1));
    CHECK(near_state(everything, Everything(), 0));
    CHECK(near_state(model, LanguageModel::from_seed(1), 0));
    CHECK(model.device() == device);
  }
  CHECK(to(sim, ones({2})).device() == sim);
  CHECK(transfers_in([&] { model.to(sim); }) == model_tensors - 1);  // the tied weight goes once
  CHECK(transfers_in([&] { model.to(sim); }) == 0);
}

TEST_CASE("a move keeps dtypes and lengths") {
  for (const DType dtype :
       {DType::boolean, DType::int32, DType::int64, DType::float32, DType::float64}) {
    Batch batch{ones({2}, {dtype}), Lengths({2, 1}, Padding::left), {}};
    CHECK(transfers_in([&] { to(sim, batch); }) == 1);
    CHECK(batch.ids.dtype() == dtype);
    CHECK(batch.lengths == Lengths({2, 1}, Padding::left));
  }
}

/// Hands its input to `inspect`, as `forward` sees it.
struct Probe : nn::Module<Probe> {
  std::vector<Parameter> weights;
  FERRY_MEMBERS(weights);

  template <class Input>
  Verdict forward(const Input& input, Device expected, std::size_t count) const {
    return all_on(expected, input, count);
  }
};

TEST_CASE("a call brings nested inputs to the first parameter's device, and leaves the caller's") {
  Probe probe;
  Everything everything;
  CHECK(probe(to(sim, Everything()), sim, Everything::tensors));  // no parameters, so no device
  CHECK(probe(everything, cpu, Everything::tensors));

  probe.weights.emplace_back();
  probe.weights.emplace_back(ones({1}, {.device = sim}));
  probe.weights.emplace_back(ones({1}));
  CHECK(transfers_in([&] { CHECK(probe(everything, sim, Everything::tensors)); }) ==
        Everything::tensors);
  CHECK(all_on(cpu, everything, Everything::tensors));

  everything.path = "another/file";
  everything.shared->lengths = {7};
  const Everything copy = copy_to(sim, everything);
  CHECK(copy.path == everything.path);
  CHECK(copy.shared->lengths == Lengths{7});
  CHECK(transfers_in([&] { CHECK(probe(copy, sim, Everything::tensors)); }) == 0);
}

TEST_CASE("gradients flow back across the copy of an input, and across a move") {
  const auto layer = to(sim, nn::Linear(2, 1));
  const Tensor x = ones({2}).set_requires_grad();
  layer(x).backward();
  CHECK(x.grad().device() == cpu);
  CHECK(same(x.grad(), layer.weight[0]));

  x.clear_grad();
  Tensor y = 2 * x;
  to(sim, y);
  sum(y).backward();
  CHECK(same(x.grad(), {2, 2}));
}

TEST_CASE("every built-in layer fetches its inputs, in either direction") {
  const auto run = [](Device home, Device inputs) {
    manual_seed(1);
    const Tensor x = randn({5, 3, 4}, {.device = inputs});
    const Tensor padding = padding_mask({3, 1, 5}, 5, inputs);
    const RecurrentState state{randn({1, 3, 4}, like(x)), randn({1, 3, 4}, like(x))};
    const auto lstm = to(home, nn::LSTM(4, 4));
    const auto attention = to(home, nn::Attention(nn::Score::additive, 4));
    const auto heads = to(home, nn::MultiHeadAttention(4, 2));
    return std::tuple(
        to(home, nn::LookupTable(9, 2))(arange(9, inputs)), to(home, nn::Linear(4, 2))(x),
        to(home, nn::LayerNorm(4))(x), lstm(x, {3, 1, 5}, state), lstm.step(x[0], state),
        attention(x, to(inputs, attention.remember(x, padding))), heads(x, {.padding = padding}),
        heads(x, x, x, {.scores = causal_mask(5, 5, inputs)}));
  };
  const auto unmoved = run(cpu, cpu);
  for (const auto& [home, inputs] : {std::pair{sim, cpu}, {cpu, sim}}) {
    const auto results = run(home, inputs);
    CHECK(all_on(home, results, 15));
    CHECK(near_state(results, unmoved));
  }
}

TEST_CASE("losses fetch their targets and weights") {
  const auto run = [](Device home, Device others) {
    manual_seed(1);
    const Tensor x = rand({4, 3}, {.device = home}), soft = rand({4, 3}, {.device = others});
    const Tensor ids = randint({4}, 0, 3, others), weight = soft[0];
    return Tensors{cross_entropy(x, ids, {0, weight, 0.1}), nll_loss(x, ids, {0, weight}),
                   mse_loss(x, soft), binary_cross_entropy(x, soft, {weight, weight}),
                   binary_cross_entropy_with_logits(x, soft, {weight, weight})};
  };
  for (const auto& [home, others] : {std::pair{sim, cpu}, {cpu, sim}}) {
    CHECK(all_on(home, run(home, others), 5));
    CHECK(near_state(run(home, others), run(cpu, cpu)));
  }
}

TEST_CASE("a training step makes no hidden copies") {
  auto model = LanguageModel::from_seed(1);
  nn::Adam adam(model.to(sim), {.clip_norm = 1});
  Tensor ids = randint({5, 3}, 0, 7);
  for (const Index pad : {0, -100}) {
    INFO("ignoring ", pad);
    Tensor targets = masked_fill(ids, ids == 0, pad);
    const auto backward = [&] {
      cross_entropy(model(ids).output, targets, {.ignore = pad}).backward();
    };
    CHECK(transfers_in(backward) == 3);              // ids, targets, and which of them count
    CHECK(transfers_in([&] { adam.step(); }) == 1);  // the norm
  }
  to(sim, ids);
  CHECK(transfers_in([&] { cross_entropy(model(ids).output, ids, {.ignore = 0}).backward(); }) ==
        0);
}

TEST_CASE("a state from before a move carries on") {
  for (const Cell cell : {Cell::lstm, Cell::gru}) {
    auto model = LanguageModel::from_seed(1, cell);
    const Tensor ids = randint({20, 2}, 0, 7);
    const Tensor expected = slice(model(ids).output, 0, 10);
    const RecurrentState state = model(slice(ids, 0, 0, 10)).state;
    CHECK(near(model.to(sim)(slice(ids, 0, 10), state).output, expected));
    CHECK(state.h.device() == cpu);
  }
}

TEST_CASE("training gives the same weights wherever moves fall") {
  enum Moment : std::uint8_t { before_forward, before_step };
  const auto trained = [](const std::function<bool(Index, Moment)>& moves, bool with_optimizer) {
    auto model = LanguageModel::from_seed(1);
    nn::Adam adam(model, {.lr = 0.01, .clip_norm = 1});
    const auto maybe_move = [&](Moment moment) {
      if (!moves(adam.steps(), moment)) return;
      const Device other = model.device() == cpu ? sim : cpu;
      with_optimizer ? to(other, adam, model) : to(other, model);
    };
    while (adam.steps() < 6) {
      maybe_move(before_forward);
      model.loss(adam.steps()).backward();
      maybe_move(before_step);
      adam.step();
    }
    return model;
  };
  const auto unmoved = trained([](Index, Moment) { return false; }, false);
  const auto untrained = LanguageModel::from_seed(1);
  const auto before = untrained.parameters(), after = unmoved.parameters();
  REQUIRE(after.size() == model_tensors - 3);  // less the two buffers and the tie
  for (std::size_t i = 0; i < after.size(); ++i) CHECK(!near(after[i], before[i], 0.001));
  for (const bool with_optimizer : {false, true}) {
    for (const Moment moment : {before_forward, before_step}) {
      const auto once = [=](Index step, Moment now) { return step == 3 && now == moment; };
      const auto always = [=](Index, Moment now) { return now == moment; };
      CHECK(near_state(trained(once, with_optimizer), unmoved));
      CHECK(near_state(trained(always, with_optimizer), unmoved));
    }
  }
}

TEST_CASE("a tied weight stays one tensor, and is counted and stepped once") {
  auto model = LanguageModel::from_seed(1);
  const Tensor handle = model.embedding.weight;
  nn::SGD sgd(model, {.lr = 0.5});
  model.loss(0).backward();
  const Tensor expected = handle - 0.5 * handle.grad();

  model.output.to(sim);
  CHECK(handle.device() == sim);
  CHECK(handle.grad().device() == sim);
  sgd.step();  // across two devices
  CHECK(model.output.weight.identity() == handle.identity());
  CHECK(near(model.embedding.weight, expected));
  CHECK(model.parameter_count() == 7 * 4 + 16 * (4 + 4 + 2) + 2 * 4 * 4 + 7);
}

TEST_CASE("a move that runs out of memory at any point changes nothing") {
  const auto start = [](LanguageModel& model) {
    nn::Adam adam(model, {.lr = 0.01});
    train(model, adam, 1);
    model.loss(9).backward();
    return adam;
  };
  auto model = LanguageModel::from_seed(1), untouched = LanguageModel::from_seed(1);
  auto adam = start(model), untouched_adam = start(untouched);
  const Tensor pending = model.loss(5);
  Tensor input = ones({3});

  std::size_t failures = 0;
  for (std::size_t spare = 0;; spare += 4) {
    try {
      auto trial = LanguageModel::from_seed(1);
      const auto trial_adam = start(trial);
      Tensor trial_input = input;
      const sim::MemoryLimit limit(spare);
      to(sim, trial, trial_input);
      break;  // this much is enough
    } catch (const OutOfMemory&) {
      ++failures;
    }
    const std::size_t before = sim::bytes_in_use();
    const sim::MemoryLimit limit(spare);
    REQUIRE_THROWS_AS(to(sim, model, input), OutOfMemory);
    REQUIRE(sim::bytes_in_use() == before);
    REQUIRE(all_on(cpu, std::tie(model, input), model_tensors + 1));
  }
  CHECK(failures >= 4 * static_cast<std::size_t>(model.parameter_count()));

  pending.backward();
  untouched.loss(5).backward();
  train(model, adam, 2);
  train(untouched, untouched_adam, 2);
  CHECK(near_state(adam, untouched_adam, 0));
}

TEST_CASE("a raw op on mixed devices throws before any work") {
  const Tensor a = ones({2, 2}), b = ones({2, 2}, {.device = sim});
  const Tensor ids = arange(2, sim), mask = b > 0;
  CHECK_FAILS(matmul(a, b), "matmul: a is on cpu but b is on sim; move both with to(device, ...)");
  const sim::MemoryLimit no_work(0);
  const std::uint64_t before = sim.transfers();
#define CHECK_REFUSED(op) CHECK_FAILS(op, "on cpu", "on sim", "to(device, ...)")
  CHECK_REFUSED(b + a);
  CHECK_REFUSED(b - a);
  CHECK_REFUSED(b * a);
  CHECK_REFUSED(b / a);
  CHECK_REFUSED(b < a);
  CHECK_REFUSED(pow(b, a));
  CHECK_REFUSED(maximum(b, a));
  CHECK_REFUSED(mask & (a > 0));
  CHECK_REFUSED(where(mask, b, a));
  CHECK_REFUSED(masked_fill(a, mask, 0));
  CHECK_REFUSED(cat({b, a}));
  CHECK_REFUSED(stack({b, a}));
  CHECK_REFUSED(linear(b, a));
  CHECK_REFUSED(linear(b, b, a[0]));
  CHECK_REFUSED(layer_norm(b, a[0]));
  CHECK_REFUSED(lookup(a, ids));
  CHECK_REFUSED(index_select(a, 0, ids));
  CHECK_REFUSED(index_add(b, 0, ids, a));
  CHECK_REFUSED(gather(a[0], 0, ids));
  CHECK_REFUSED(scatter_add(b[0], 0, ids, a[0]));
  CHECK_REFUSED(surprisal(a, ids));
  CHECK_REFUSED(recurrent(Cell::rnn, b, {2, 1}, {b, a, {}, {}}));
  CHECK(sim.transfers() == before);
}

TEST_CASE("parameters, gradients and results are all the one Tensor type") {
  const nn::Linear layer(2, 2);
  const Tensors all{layer.weight, layer(eye(2)), ones({2, 2})};
  sum(stack(all)).backward();
  static_assert(std::same_as<decltype(layer.weight.grad()), Tensor>);
  CHECK(same(all[0].grad(), full({2, 2}, 2)));
}

}  // namespace
}  // namespace ferry::test
