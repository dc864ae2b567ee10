#include <ferry/core/random.h>

#include <random>

namespace ferry {
namespace {

// The finalizer of Steele, Lea and Flood's SplitMix64.
std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

std::uint64_t first_seed() {
  thread_local const std::uint64_t seed = std::random_device{}();
  return seed;
}

}  // namespace

Generator::result_type Generator::operator()() {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return scramble(scramble(seed) + ++position * golden_ratio);
}

Generator& default_generator() {
  thread_local Generator generator{first_seed()};
  return generator;
}

bool is_unseeded() { return default_generator().seed == first_seed(); }

std::uint64_t& dropout_salt() {
  static std::uint64_t salt = 0;
  return salt;
}

}  // namespace ferry
