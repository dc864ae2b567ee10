#pragma once

#include <ferry/core/shape.h>

namespace ferry::cpu {

/// Treats denormal numbers, which are slow and creep in late in training, as zero. The caller's
/// floating-point mode comes back with the destructor.
class [[nodiscard]] FlushDenormals {
 public:
  FlushDenormals() : outermost_(!active_) {
    if (!outermost_) return;
    outer_ = mode();
    set_mode(outer_ | flush_bits);
    active_ = true;
  }
  ~FlushDenormals() {
    if (!outermost_) return;
    set_mode(outer_);
    active_ = false;
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t flush_bits = 0x8040;
  static std::uint64_t mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(std::uint64_t bits) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush_bits = 1U << 24U;
  static std::uint64_t mode() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr std::uint64_t flush_bits = 0;
  static std::uint64_t mode() { return 0; }
  static void set_mode(std::uint64_t /*bits*/) {}
#endif

  // Even reading the mode is slow, and kernels nest.
  static inline constinit thread_local bool active_ = false;
  bool outermost_;
  std::uint64_t outer_ = 0;
};

struct Job {
  void (*run)(const void* body, Index begin, Index end);
  const void* body;
  Index count;
  Index most_parts;
};

/// Runs on the calling thread alone when the pool is busy: within another job, or with another
/// caller's.
void run_on_pool(const Job& job);

/// Less work than this is done sooner than handed over, with the data that must follow it.
inline constexpr double fewest_cycles_per_thread = 32'000;

constexpr bool is_worth_sharing(double cycles) { return cycles >= 2 * fewest_cycles_per_thread; }

/// Calls `body(begin, end)` on ranges that cover [0, count), with denormals flushed. Equal calls
/// give each thread the same range, so its data stays in that core's cache. A result must not
/// depend on where the ranges end.
template <class Body>
void parallel_for(Index count, double cycles_per_item, const Body& body) {
  const FlushDenormals flush;
  const double cycles = static_cast<double>(count) * cycles_per_item;

  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  if (count > 1 && is_worth_sharing(cycles)) {
    run_on_pool({run, &body, count,
                 std::min(count, static_cast<Index>(cycles / fewest_cycles_per_thread))});
  } else {
    body(Index{0}, count);
  }
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

}  // namespace ferry::cpu
