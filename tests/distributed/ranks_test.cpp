// Runs alone and under mpirun. Each rank also computes what one process would, and compares.
#include <ferry/autograd/leaves_first.h>
#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/distributed/launch.h>
#include <ferry/models/shared_work.h>

#include <thread>

#include "support.h"

namespace ferry::test {
namespace {

/// Unlike `tested_devices`, never one GPU for all ranks.
std::vector<const char*> tested_device_names() {
  const char* only = std::getenv("FERRY_TEST_DEVICE");
  return only ? std::vector{only} : std::vector{"cpu", "sim"};
}

void on_each_device(const std::function<void(Device)>& body) {
  for (const char* name : tested_device_names()) {
    INFO("on ", std::string(name));
    manual_seed(1);
    body(ranks::device(name));
  }
}

struct Net : nn::Module<Net> {
  nn::Linear in{3, 600};
  nn::Linear wide{600, 500};  // over a bucket, and no multiple of 3 in its bias
  nn::Linear out{500, 1};
  nn::Linear rare{3, 1};
  nn::Linear never{1, 1};
  FERRY_MEMBERS(in, wide, out, rare, never);

  /// The mean over some rows of `all`. Only row 0 goes through `rare`.
  Tensor loss(const Tensor& all, ranks::Range rows) const {
    if (rows.size() == 0) return {};
    const Tensor y = out(tanh(wide(tanh(in(slice(all, 0, rows.begin, rows.end))))));
    const Tensor total = rows.begin == 0 ? sum(y * y) + sum(rare(all[0])) : sum(y * y);
    return total / rows.size();
  }
};

/// A model on all ranks, and its twin that sees whole batches.
struct Twins {
  explicit Twins(Device device) {
    shared.to(device);
    load(Archive{state_dict(shared)}, whole);
  }

  DataParallel::Mean backward(Index rows) {
    const Tensor batch = randn({rows, 3}, {whole.in.weight.dtype()});
    expected = whole.loss(batch, {0, rows});
    expected.backward();
    const ranks::Range mine = ranks::share(rows);
    return parallel.backward(shared.loss(batch, mine), mine.size());
  }

  void check_gradients() const {
    const auto actual = shared.named_parameters(), wanted = whole.named_parameters();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      INFO(actual[i].name);
      const Tensor gradient = actual[i].tensor.grad();
      CHECK(gradient.defined() == wanted[i].tensor.grad().defined());
      if (!gradient.defined()) continue;
      CHECK(gradient.device() == shared.device());
      CHECK(near(gradient, wanted[i].tensor.grad()));
      CHECK(same(gradient, ranks::broadcast(gradient)));
    }
    shared.clear_grad();
    whole.clear_grad();
  }

  Net shared, whole;
  DataParallel parallel{shared};
  Tensor expected;
};

/// `x`, calling `watch` with the gradient that it passes back.
Tensor watched(const Tensor& x, const std::function<void(const Array&)>& watch) {
  return record(x.array(), std::tie(x), [watch](const Array& dy, Gradient* dx) {
    Array gradient = kernel::copy(dy);
    watch(gradient);
    *dx += std::move(gradient);
  });
}

TEST_CASE("shares cover everything once, and differ by at most one") {
  for (const Index total : {0, 1, 2, 7, 12}) {
    const Tensor all = arange(total);
    CHECK(same(cat(ranks::gather(ranks::share(all, -1))), all));
    CHECK(std::abs(ranks::share(total).size() * ranks::count() - total) < ranks::count());
  }
  const Lengths lengths = ranks::share(Lengths({0, 1, 2, 3, 4}, Padding::left));
  CHECK(std::vector(lengths.begin(), lengths.end()) ==
        ranks::share(arange(5), 0).to_vector<Index>());
  CHECK(lengths.padding() == Padding::left);
  CHECK_FAILS(ranks::share(-1), "-1");
}

TEST_CASE("sums add in the order of the ranks") {
  on_each_device([](Device device) {
    for (const Index size : {0, 1, 2, 1001, 900'001}) {
      const Tensor terms = rand({ranks::count(), size});
      Tensor expected = terms[0];
      for (int rank = 1; rank < ranks::count(); ++rank) expected = expected + terms[rank];
      const Tensor total = ranks::sum(copy_to(device, terms[ranks::mine()]));
      CHECK(total.device() == device);
      CHECK(sum(copy_to(Device::cpu(), total) != expected).item() == 0);
    }
  });
  const Index large = (Index{1} << 55) + 1;
  CHECK(ranks::sum(tensor<Index>({large})).item<Index>() == large * ranks::count());
  CHECK(ranks::any(ranks::mine() == ranks::count() - 1));
  CHECK(!ranks::any(false));
}

TEST_CASE("an archive arrives with its names, ties and metadata") {
  const Tensor tied = transpose(reshape(arange(6), {2, 3}));
  const Archive sent{{{"a", tied}, {"b", ones({})}, {"c", tied}}, {{"key", "value"}}, "a file"};
  const Archive received = ranks::broadcast(ranks::is_first() ? sent : Archive{});
  REQUIRE(received.tensors.size() == 3);
  CHECK(received.tensors[1].name == "b");
  CHECK(same(received.tensors[0].tensor, tied));
  CHECK(received.tensors[2].tensor.identity() == received.tensors[0].tensor.identity());
  CHECK(received.metadata == sent.metadata);
  CHECK(received.origin == "a file");
}

TEST_CASE("uneven and empty shares give the whole batch's gradient, and none to unused weights") {
  on_each_device([](Device device) {
    Twins twins(device);
    for (const Index rows : {1, 7}) {
      const auto [loss, weight] = twins.backward(rows);
      CHECK(weight == rows);
      CHECK(near(loss, twins.expected));
      CHECK(!twins.shared.never.weight.grad().defined());
      twins.check_gradients();
    }
    CHECK(twins.parallel.backward({}, 0).loss.item() == 0);
    twins.check_gradients();
  });
}

TEST_CASE("a loop needs no case of its own for an empty share") {
  const nn::GRU gru(2, 3);
  DataParallel parallel(gru);
  const Tensor batch = ones({4, 1, 2});
  const Lengths lengths{3};
  const Tensor mine = ranks::share(batch, 1);
  const Tensor loss = mean(gru(mine, ranks::share(lengths)).output);
  CHECK(near(parallel.backward(loss, mine.size(1)).loss, mean(gru(batch, lengths).output)));
}

TEST_CASE("ranks may cut their shares into different parts, and earlier gradients stay") {
  on_each_device([](Device device) {
    Twins twins(device);
    twins.backward(2);
    const Tensor batch = randn({4, 3});
    twins.whole.loss(batch, {0, 4}).backward();
    const auto [begin, end] = ranks::share(4);
    for (Index row = begin; row + 1 < end; ++row) {
      twins.parallel.accumulate(twins.shared.loss(batch, {row, row + 1}), 1);
    }
    CHECK(twins.parallel.backward(twins.shared.loss(batch, {end - 1, end}), 1).weight == 4);
    twins.check_gradients();
  });
}

TEST_CASE("the model may be moved, converted and frozen between steps") {
  on_each_device([](Device device) {
    Twins twins(Device::cpu());
    twins.backward(3);
    twins.check_gradients();
    twins.shared.to(device);
    for (Net* net : {&twins.shared, &twins.whole}) {
      net->wide.freeze();
      set_precision(DType::float64, *net);
    }
    twins.backward(3);
    twins.check_gradients();
  });
}

/// Races with the thread that writes the value, on purpose.
__attribute__((no_sanitize("thread"))) float peek(const volatile float* value) { return *value; }

TEST_CASE("a gradient is summed while the rest of backward runs") {
  const Parameter early(ones({300'000})), late(ones({1}));
  DataParallel parallel(std::tie(late, early));
  const float* last = nullptr;
  const auto note = [&](const Array& gradient) { last = gradient.host_data<float>() + 299'999; };
  const auto wait = [&](const Array&) {
    for (int i = 0; i < 100'000 && peek(last) != ranks::count(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    CHECK(peek(last) == ranks::count());
  };
  if (ranks::count() == 1) return;
  parallel.backward(sum(watched(early, note) * exp(watched(late - 1, wait))), 1);
  CHECK(same(early.grad(), ones({300'000})));
}

TEST_CASE("the eager pass finishes each leaf once, after all its users") {
  const Parameter a(full({}, 2)), b(full({}, 3));
  const Tensor loss = exp(log(a * a)) * b + a;
  autograd::LeavesFirst<Gradient> pass(loss.origin());
  CHECK(pass.leaves().size() == 2);
  std::vector<double> finished;
  std::move(pass).backward(ones({}).array(), [&](const auto& leaf) {
    CHECK(a.grad().item() == doctest::Approx(finished.empty() ? 1 : 13));
    finished.push_back((&leaf == a.origin().node.get() ? a : b).grad().item());
  });
  CHECK(near(finished, {4, 13}));
}

TEST_CASE("ranks drop different units and the same weights, and then draw alike again") {
  manual_seed(ranks::mine());
  nn::Linear layer(64, 64);
  DataParallel parallel(layer);
  CHECK(same(layer.weight, ranks::broadcast(layer.weight)));
  CHECK(default_generator().seed == ranks::mine());

  manual_seed(1);
  const Tensor weights = dropout(layer.weight, 0.5);
  CHECK(same(weights, ranks::broadcast(weights)));
  const std::vector<Tensor> masks = ranks::gather(dropout(ones({64}), 0.5));
  for (int rank = 0; rank < ranks::mine(); ++rank) CHECK(!same(masks[rank], masks[ranks::mine()]));

  for (int draw = 0; draw < ranks::mine(); ++draw) default_generator()();
  parallel.backward(sum(weights), 1);
  CHECK(default_generator().position == 1 + ranks::count());
}

TEST_CASE("ranks without a seed get one stream") {
  std::thread([] {
    const DataParallel parallel(nn::Linear(1, 1));
    const std::uint64_t drawn = default_generator()();
    CHECK(drawn == ranks::broadcast(drawn));
  }).join();
}

TEST_CASE("a text's shared loss is its whole loss, even for a model that forgets nothing") {
  manual_seed(1);
  std::string letters;
  while (letters.size() < 3500) letters += static_cast<char>('a' + default_generator()() % 3);
  for (const std::size_t size : {2, 3500}) {
    const models::Text text(models::LineReader::of(letters.substr(0, size), "the text"));
    models::CharRnn model({.layers = 1, .embed = 2, .hidden = 2},
                          models::Vocabulary({"a", "b", "c"}));
    model.eval();
    const auto check = [&] {
      CHECK(near({shared_loss(model, text)}, {evaluate(model, text).total.loss()}, 1e-7));
    };
    check();
    // A counter: the gates are open, and each step adds a little to the cell.
    auto& cell = model.rnn.weights(0);
    for (const Parameter* part : {&cell.weight_ih, &cell.weight_hh, &cell.bias_hh}) {
      part->assign(zeros({}));
    }
    cell.bias_ih.assign(tensor<float>({30, 30, 30, 30, 3e-4, 3e-4, 30, 30}));
    check();
  }
}

TEST_CASE("ranks share the cores that they are bound to, and spread to idle ones if they may") {
  using distributed::Cores;
  const auto share = [](const std::vector<Cores>& bound, Cores within_reach) {
    const auto [unbind, threads] = distributed::share_cores(bound[0], bound, within_reach);
    return text_of(threads, unbind ? " anywhere" : " in place");
  };
  CHECK(share({0x1, 0x2}, 0x3) == "1 in place");
  CHECK(share({0x1, 0x2}, 0xffff) == "8 anywhere");
  CHECK(share({0x1, 0x2}, 0) == "1 in place");
  CHECK(share({0xff, 0xff00, 0xff}, 0xffff) == "4 in place");
  CHECK(share({0x3f, 0x3f, 0x3f}, 0) == "2 in place");
  CHECK(share({0x3, 0x3, 0x3}, 0) == "1 in place");
}

TEST_CASE("wrong use is refused") {
  const nn::Linear layer(1, 1), other(1, 1);
  DataParallel parallel(layer);
  CHECK_FAILS(parallel.backward(sum(layer.weight), -1), "weight", "-1");
  CHECK_FAILS(parallel.accumulate(ones({2}), 1), "one element");
  CHECK_FAILS(ranks::sum(ones({}) > 0), "bools");
  if (ranks::count() == 1) return;
  CHECK_FAILS(DataParallel(layer).backward(ones({}), 1), "backward", "requires a gradient");
  CHECK_FAILS(parallel.backward(sum(other.weight), 1), "not in its model");
  CHECK_FAILS(DataParallel(nn::Linear(1, 1 + ranks::mine())), "bias", "rank 0 has [1]",
              "rank 1 has [2]");
}

// No call can follow any of these, so each has a number of ranks to itself.
TEST_CASE("an error within backward, with a sum under way, becomes one message") {
  if (ranks::count() != 4) return;
  const Parameter early(ones({300'000})), late(ones({1}));
  DataParallel parallel(std::tie(late, early));
  const auto spoil = [](const Array&) {
    if (ranks::mine() == 3) fail("broken");
  };
  CHECK_FAILS(parallel.backward(sum(early * watched(late - 1, spoil)), 1), "broken");
  CHECK(ranks::give_up("broken").value_or("") == (ranks::is_first() ? "rank 3: broken" : ""));
}

TEST_CASE("a rank that ends early, or makes another call, is an error on all") {
  if (ranks::count() == 2) {
    CHECK_FAILS(ranks::sum(ones({1 + ranks::mine()})), "out of step", "4 bytes", "8 bytes");
    CHECK_FAILS(ranks::barrier(), "out of step");
  } else if (ranks::count() == 3) {
    nn::Linear layer(1, 1);
    DataParallel parallel(layer.to(ranks::device(tested_device_names().back())));
    parallel.backward(sum(layer.weight), 1);
    if (ranks::mine() != 2)
      CHECK_FAILS(parallel.backward(sum(layer.weight), 1), "rank 2 has ended");
  }
}

}  // namespace
}  // namespace ferry::test
