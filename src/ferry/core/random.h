#pragma once

#include <cstdint>
#include <limits>
#include <utility>

namespace ferry {

/// A counter-based random stream: its seed and position are its whole state, so copying the two
/// resumes it exactly. Each random op takes one number from it, and derives its elements from that
/// in the same way on every device. It also serves <random> and std::shuffle.
struct Generator {
  std::uint64_t seed = 0;
  std::uint64_t position = 0;

  using result_type = std::uint64_t;
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()();
};

/// This thread's stream. It starts from an unpredictable seed.
Generator& default_generator();

/// Restarts this thread's stream.
inline void manual_seed(std::uint64_t seed) { default_generator() = {seed}; }

/// Whether this thread's stream still has the seed that it started from.
bool is_unseeded();

/// Mixed into the key of each dropout mask but a parameter's. It is the process's rank, so ranks
/// that draw from one stream drop different units of their shares, and the same weights.
std::uint64_t& dropout_salt();

/// While one exists, this thread draws from the given stream. Its own then goes on unmoved.
class [[nodiscard]] ScopedStream {
 public:
  explicit ScopedStream(Generator stream) : outer_(std::exchange(default_generator(), stream)) {}
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;
  ~ScopedStream() { default_generator() = outer_; }

 private:
  Generator outer_;
};

}  // namespace ferry
