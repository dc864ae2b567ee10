#pragma once

#include <ferry/core/device.h>
#include <ferry/core/shape.h>

#include <atomic>
#include <thread>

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
  static constinit thread_local bool active_;
  bool outermost_;
  std::uint64_t outer_ = 0;
};

/// Spins for some microseconds, and then lets another thread have the core, if one wants it.
template <class Ready>
bool spin_until(Ready ready) {
  for (int attempt = 0; attempt < 256; ++attempt) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

struct Job {
  void (*run)(const void* body, Index begin, Index end);
  const void* body;
  Index count;
  Index parts;
};

/// Runs on the calling thread alone when the pool is busy: within another job, or with another
/// caller's.
void run_on_pool(const Job& job);

// Less work than this for each thread is done sooner than handed over, with the data that must
// follow it: between cores that share a cache, and between those that do not.
inline constexpr double fewest_cycles_if_near = 4000;
inline constexpr double fewest_cycles_if_far = 64'000;

/// Measured now and then, because the system moves threads. `cycles` is the work in question.
bool workers_are_near(double cycles);

/// How many threads that much work is worth.
inline Index parts_for(double cycles) {
  if (cycles < 2 * fewest_cycles_if_near) return 1;
  const double most = threads();
  const bool near = cycles < most * fewest_cycles_if_far && most > 1 && workers_are_near(cycles);
  const double parts = cycles / (near ? fewest_cycles_if_near : fewest_cycles_if_far);
  return static_cast<Index>(std::clamp(parts, 1.0, most));
}

/// Calls `body(begin, end)` on ranges that cover [0, count), with denormals flushed. Equal calls
/// give each thread the same range, so its data stays in that core's cache. A result must not
/// depend on where the ranges end.
template <class Body>
void parallel_for(Index count, double cycles_per_item, const Body& body) {
  const FlushDenormals flush;
  const Index parts = count > 1 ? std::min(count, parts_for(count * cycles_per_item)) : 1;
  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  if (parts > 1) {
    run_on_pool({run, &body, count, parts});
  } else {
    body(Index{0}, count);
  }
}

/// Work that one worker does, time after time, while its owner goes on with something else. Its
/// owner must `collect` it before it is offered again or destroyed.
class Errand {
 public:
  Errand(void (*run)(const void* body), const void* body);

  /// Does nothing if the pool is busy.
  void offer();
  /// Whether it has been done since the last offer. If it is under way this waits, and if it has
  /// not been started it never will be.
  bool collect();
  /// Asks for the cache line that `collect` reads.
  void fetch_state() const { __builtin_prefetch(&runs_); }
  /// For the worker.
  void run();

 private:
  void (*run_)(const void*);
  const void* body_;
  Index number_;
  // What the owner writes and what the worker writes each have a cache line.
  alignas(64) std::atomic<Errand*>* slot_ = nullptr;  ///< where it is on offer
  Index collected_runs_ = 0;
  alignas(64) std::atomic<Index> runs_ = 0;
};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

}  // namespace ferry::cpu
