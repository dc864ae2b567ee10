#include "peak.h"

#include <benchmark/benchmark.h>
#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/packet.h>
#include <ferry/core/device.h>

namespace ferry::bench {
namespace {

constexpr int chains = 12;  // more than the latency times the number of units
constexpr int rounds = 1'000'000;

// Inlined, its sums might be kept in memory.
[[gnu::noinline, gnu::flatten]] void multiply_add_here(Index begin, Index end) {
  float half = 0.5F;
  benchmark::DoNotOptimize(half);
  const cpu::Packet<float> factor = half;
  std::array<cpu::Packet<float>, chains> sums;
  for (int i = 0; i < chains; ++i) sums[i] = i;
  for (Index round = 0; round < rounds * (end - begin); ++round) {
    for (auto& sum : sums) sum = multiply_add(sum, factor, factor);
  }
  cpu::Packet<float> total = 0;
  for (const auto& sum : sums) total = total + sum;
  benchmark::DoNotOptimize(total);
}

}  // namespace

void multiply_add_on_all_threads() {
  cpu::parallel_for(threads(), rounds, std::ref(multiply_add_here));
}

double flops_of_multiply_add() { return 2.0 * chains * cpu::lanes<float> * rounds * threads(); }

}  // namespace ferry::bench
