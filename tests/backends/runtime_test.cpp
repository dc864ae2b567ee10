// What back ends promise beyond right values: random streams, threads and memory.
#include <ferry/backends/sim/sim.h>
#include <ferry/core/kernels.h>

#include <cfenv>
#include <thread>

#include "inputs.h"

namespace ferry::test {
namespace {

TEST_CASE("devices are found by name, and sim is never chosen") {
  CHECK(Device::parse("cpu") == Device::cpu());
  CHECK(Device::parse("auto") == Device::best());
  CHECK(Device::best() != Device::sim());
  CHECK(std::ranges::count(Device::all(), Device::sim()) == 1);
  for (const Device device : Device::all()) CHECK(Device::parse(device.name()) == device);
  CHECK_FAILS(Device::parse("tpu"), "tpu");
  CHECK_FAILS(Device::parse("cuda:x"), "cuda:x");
  CHECK_FAILS(Device::parse("cuda:99"), "cuda:99 cannot be used: ");
  CHECK_FAILS(set_threads(-1), "-1");
  CHECK_FAILS(set_threads(1025), "1024");
}

TEST_CASE("a back end catches memory that is not its own") {
  for (const auto& [own, other] :
       {std::pair{Device::cpu(), Device::sim()}, {Device::sim(), Device::cpu()}}) {
    INFO("on ", own);
    const Array mine = ones({2, 2}, {.device = own}).array();
    const Array foreign = ones({2, 2}, {.device = other}).array();
    const Array foreign_ids = zeros({2, 2}, {DType::int64, other}).array();
    Backend& backend = own.backend();
    CHECK_FAILS(kernel::map<formula::Add>(mine, foreign), "sim");
    CHECK_FAILS(kernel::matmul(mine, foreign), "sim");
    CHECK_FAILS(kernel::gather(mine, 0, foreign_ids), "sim");
    CHECK_FAILS(backend.softmax(Softmax::probabilities, foreign, mine), "sim");
    CHECK_FAILS(backend.uniform(1, foreign), "sim");
  }
  CHECK_FAILS(ones({2}, {.device = Device::sim()}).array().host_data<float>(), "sim");
}

TEST_CASE("too little memory is an exception, and the device goes on") {
  for_each_device([](Device device) {
    CHECK(
        fails<OutOfMemory>([&] { zeros({Index{1} << 52}, {.device = device}); }, {device.name()}));
    CHECK(same(sum(ones({3}, {.device = device})), 3));
  });
}

TEST_CASE("the CPU's memory levels off over batches of random shapes") {
  const auto resident_after = [](int batches) {
    for (int i = 0; i < batches; ++i) {
      const Tensor x = ones({pick(1, 300), pick(1, 300)}).set_requires_grad();
      sum(square(matmul(x, ones({x.size(1), pick(1, 20)})))).backward();
    }
    return resident_bytes();
  };
  manual_seed(1);
  const Index warm = resident_after(1000);
  CHECK(resident_after(4000) - warm < 8 << 20);
}

TEST_CASE("sim counts its memory and keeps to a limit") {
  const std::size_t before = sim::bytes_in_use();
  const TensorOptions on_sim{.device = Device::sim()};
  {
    const sim::MemoryLimit limit(6000);
    const Tensor first = zeros({1000}, on_sim);
    CHECK(sim::bytes_in_use() >= before + 4000);
    CHECK_THROWS_AS(zeros({1000}, on_sim), OutOfMemory);
  }
  CHECK(sim::bytes_in_use() == before);
  CHECK(zeros({10'000}, on_sim).count() == 10'000);
}

TEST_CASE("random ops give the same values on every device") {
  const auto draw = [](Device device) {
    manual_seed(7);
    return Tensors{rand({70'001}, {.device = device}),
                   rand({3, 37}, {DType::float64, device}),
                   randint({100}, -5, 1000, device),
                   dropout(ones({9, 131}, {.device = device}), 0.3),
                   sample(zeros({50, 20}, {.device = device})),
                   randn({1001}, {.device = device})};
  };
  const Tensors expected = draw(Device::cpu());
  for_each_device([&](Device device) {
    const Tensors actual = draw(device);
    for (std::size_t i = 0; i + 1 < actual.size(); ++i) CHECK(same(actual[i], expected[i]));
    CHECK(near(actual.back(), expected.back(), 1e-5));  // through each device's log and cos
  });
}

TEST_CASE("uniform numbers are even, and independent across positions, calls and seeds") {
  constexpr Index count = 100'000;
  for_each_device([](Device device) {
    for (const DType dtype : floating_dtypes) {
      const auto draw = [&] { return rand({count}, {dtype, device}); };
      manual_seed(1);
      const Tensor u = draw();
      CHECK(min(u).item() > 0);
      CHECK(max(u).item() < 1);

      Values bins(100);
      for (const double value : u.to_vector<double>()) ++bins[value * 100];
      double chi_squared = 0;
      for (const double bin : bins) chi_squared += (bin - 1000) * (bin - 1000) / 1000;
      CHECK(std::abs(chi_squared - 99) < 60);

      const auto correlation = [](const Tensor& a, const Tensor& b) {
        return std::abs(12 * mean((a - 0.5) * (b - 0.5)).item());
      };
      for (const Index lag : {1, 2, 8, 16, 256, 4096}) {
        CHECK(correlation(slice(u, 0, lag), slice(u, 0, 0, -lag)) < 0.015);
      }
      CHECK(correlation(u, draw()) < 0.015);
      manual_seed(2);
      CHECK(correlation(u, draw()) < 0.015);

      const Tensor z = randn({count}, {dtype, device});
      CHECK(near(mean(z), 0, 0.015));
      CHECK(near(variance(z), 1, 0.01));
      CHECK(near(mean(pow(z, 4)), 3, 0.04));
    }
  });
}

struct Network : nn::Module<Network> {
  explicit Network(Cell cell, Index hidden) : rnn(cell, 40, hidden), head(hidden, 700) {}

  nn::LookupTable table{700, 40};
  nn::Recurrent rnn;
  nn::Dropout drop{0.2};
  nn::Linear head;
  FERRY_MEMBERS(table, rnn, drop, head);

  Tensor forward(const Tensor& ids, const Lengths& lengths) const {
    return head(drop(layer_norm(rnn(table(ids), lengths).output)));
  }
};

Lengths pick_lengths(Index batch, Index steps) {
  std::vector<Index> lengths(batch);
  std::ranges::generate(lengths, [&] { return pick(steps / 2, steps); });
  return lengths;
}

/// Results of every kind of kernel, at sizes that are split among threads.
Tensors threaded_work() {
  manual_seed(3);
  const Tensor x = randn({433, 617}), y = randn({617, 131});
  Tensors results{x,
                  tanh(x * 0.7 + x[0]),
                  slice(randn({7, 53, 617}), 1, 2, 49) + x[0],
                  sum(x),
                  sum(x, 0),
                  sum(x, 1),
                  cumsum(x, 0),
                  softmax(x),
                  matmul(x, y),
                  matmul(x[0], transpose(x)),
                  max(x, 0),
                  top_k(x, 5).indices,
                  matmul(transpose(y), y),
                  logsumexp(flatten(x))};
  for (const auto& [cell, hidden, batch] : {std::tuple{Cell::lstm, 130, 37},
                                            {Cell::gru, 70, 64},
                                            {Cell::rnn, 50, 7},
                                            {Cell::lstm, 400, 1},
                                            {Cell::gru, 300, 3},
                                            {Cell::lstm, 183, 19}}) {
    Network network(cell, hidden);
    nn::Adam adam(network, {.clip_norm = 0.1});
    for (int step = 0; step < 2; ++step) {
      const Tensor ids = randint({12, batch}, 0, 700);
      cross_entropy(network(ids, pick_lengths(batch, 12)), ids).backward();
      adam.step();
    }
    for (const Tensor& parameter : network.parameters()) results.push_back(parameter);
  }
  return results;
}

TEST_CASE("results do not depend on the number of threads") {
  const int usual = threads();
  set_threads(1);
  const Tensors serial = threaded_work();
  for (const int count : {2, 5, 64}) {
    set_threads(count);
    CHECK(threads() == count);
    const Tensors results = threaded_work();
    for (std::size_t i = 0; i < serial.size(); ++i) {
      INFO("result ", i, " on ", count, " threads");
      CHECK(same(results[i], serial[i]));
    }
  }
  set_threads(usual);
}

TEST_CASE("kernels leave the caller's floating-point mode alone") {
  for (const int rounding : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    threaded_work();
    CHECK(std::fegetround() == rounding);
    volatile float tiny = std::numeric_limits<float>::min();
    tiny = tiny / 4;
    CHECK(tiny * 4 == std::numeric_limits<float>::min());
  }
}

TEST_CASE("eight threads that share a const model get the serial result") {
  for_each_device([](Device device) {
    Network network(Cell::lstm, 48);
    const Network& shared = network.to(device).eval();
    constexpr Index count = 8;
    const Tensor ids = randint({count, 6, 9}, 0, 700);
    const Lengths lengths = pick_lengths(9, 6);

    // cuDNN has other kernels for training than for inference, which may round differently.
    const auto run = [&](Index i) {
      std::optional<NoGrad> no_grad;
      if (i % 2 == 0) no_grad.emplace();
      return shared(ids[i], lengths);
    };

    // The threads come first, so that they race to fill the weights' caches.
    Tensors results(count);
    std::vector<std::thread> workers(count);
    for (Index i = 0; i < count; ++i) {
      workers[i] = std::thread([&, i] {
        for (int repeat = 0; repeat < 3; ++repeat) results[i] = run(i);
      });
    }
    for (auto& worker : workers) worker.join();
    for (Index i = 0; i < count; ++i) CHECK(same(results[i], run(i)));
  });
}

}  // namespace
}  // namespace ferry::test
