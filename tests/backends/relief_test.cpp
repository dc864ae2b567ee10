// Threads that have finished their share take over part of another's.
#include <ferry/backends/cpu/relief.h>

#include <numeric>

#include "support.h"

namespace ferry::test {
namespace {

constexpr double plenty = 1e12;  // cycles

TEST_CASE("an idle thread goes on from the stage at which a piece was given up") {
  cpu::Relief relief(plenty);
  std::vector<Index> taken;
  std::jthread idle;
  std::atomic<bool> is_done = false;
  relief.run({0, 10}, [&](cpu::Piece /*own*/) {
    CHECK(!relief.wants(plenty));
    idle = std::jthread([&] {
      relief.run({}, [&](cpu::Piece piece) {
        if (piece.end == 0) return;
        taken = {piece.begin, piece.end, piece.stage, piece.part};
        is_done = true;
      });
    });
    while (!relief.wants(plenty)) std::this_thread::yield();
    CHECK(!relief.wants(10));
    relief.give({5, 10, 3, 1});
    while (!is_done) std::this_thread::yield();
  });
  idle.join();
  CHECK(taken == std::vector<Index>{5, 10, 3, 1});
}

TEST_CASE("a piece that nobody takes goes back to its giver, and a failure leaves nobody waiting") {
  cpu::Relief relief(plenty);
  CHECK_FAILS(relief.run({}, [](cpu::Piece /*own*/) { fail("no room"); }), "no room");
  std::vector<Index> starts;
  relief.run({0, 10}, [&](cpu::Piece piece) {
    starts.push_back(piece.begin);
    if (piece.begin == 0) relief.give({5, 10});
  });
  CHECK(starts == std::vector<Index>{0, 5});
}

/// Work whose shares are far from equal: a few long sequences, and an odd number of panels.
std::vector<Tensor> lopsided_work() {
  manual_seed(1);
  std::vector<Tensor> results;
  for (const Index columns : {193, 257, 321}) {
    results.push_back(linear(randn({9, 8000}), randn({columns, 8000}), randn({columns})));
    results.push_back(matmul(transpose(randn({6000, 11})), randn({6000, columns})));
  }
  std::vector<Index> lengths(48, 1);
  std::iota(lengths.begin(), lengths.begin() + 24, 17);
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    nn::Recurrent rnn(cell, 4, 70, {.bidirectional = true});
    const auto [output, state] = rnn(randn({40, 48, 4}), Lengths(lengths));
    (sum(sin(output)) + sum(square(state.h))).backward();
    results.insert(results.end(), {output, state.h});
    for (const Tensor& weight : rnn.parameters()) results.push_back(weight.grad());
  }
  return results;
}

TEST_CASE("work that passes between threads gives the same bits") {
  const auto on = [](int count) {
    const WithThreads threads(count);
    return lopsided_work();
  };
  const std::vector<Tensor> serial = on(1);
  for (const int count : {2, 2, 3})
    CHECK(std::ranges::equal(on(count), serial, [](const Tensor& a, const Tensor& b) {
      return static_cast<bool>(same(a, b));
    }));
}

}  // namespace
}  // namespace ferry::test
