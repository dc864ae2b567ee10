// The thread pool. Recurrent steps take microseconds, so workers must be awake when work comes;
// yet when cores are short, nobody may wait for a worker that is not running. So a part is only
// offered to its worker, and the caller takes back whatever has not been started. OpenMP's barriers
// lack the second property, and Eigen's pool the first.
#include <ferry/backends/cpu/parallel.h>
#include <ferry/core/device.h>
#include <ferry/core/error.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace ferry {
namespace cpu {
namespace {

constexpr int most_threads = 1024;
constexpr auto stay_awake = std::chrono::milliseconds(1);

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::atomic<int>& thread_limit() {
  static std::atomic<int> limit = available_cores();
  return limit;
}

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

class alignas(64) Worker {
 public:
  Worker() {
    // The host program's signals are for its own threads.
    sigset_t all;
    sigset_t outer;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &outer);
    try {
      std::thread(&Worker::serve, this).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // With no thread behind it, every offer is taken back.
    }
    pthread_sigmask(SIG_SETMASK, &outer, nullptr);
  }

  void offer(const Job& job, Index begin, Index end) {
    job_ = job;
    begin_ = begin;
    end_ = end;
    state_ = State::offered;
    state_.notify_one();
  }

  void run_unless_taken() {
    auto expected = State::offered;
    if (state_ != expected || !state_.compare_exchange_strong(expected, State::taken)) return;
    try {
      job_.run(job_.body, begin_, end_);
    } catch (...) {
      failure_ = std::current_exception();
    }
    state_.store(State::idle, std::memory_order_release);
  }

  std::exception_ptr wait() {
    while (!spin_until([this] { return state_ == State::idle; })) {
    }
    return std::exchange(failure_, nullptr);
  }

 private:
  enum class State { idle, offered, taken };  // as wide as a futex

  [[noreturn]] void serve() {
    const FlushDenormals flush;
    while (true) {
      const auto bedtime = std::chrono::steady_clock::now() + stay_awake;
      while (!spin_until([this] { return state_ == State::offered; })) {
        if (std::chrono::steady_clock::now() < bedtime) continue;
        if (const State seen = state_; seen != State::offered) state_.wait(seen);
        break;
      }
      run_unless_taken();
    }
  }

  std::atomic<State> state_ = State::idle;
  Job job_{};
  Index begin_ = 0, end_ = 0;
  std::exception_ptr failure_;
};

class Pool {
 public:
  bool try_run(const Job& job, Index parts) {
    if (busy_.load(std::memory_order_relaxed) || busy_.exchange(true)) return false;
    std::exception_ptr failure;
    const auto bound = [&](Index part) { return job.count * part / parts; };
    Index offered = 0;
    try {
      while (std::ssize(workers_) < parts - 1) workers_.push_back(std::make_unique<Worker>());
      for (; offered < parts - 1; ++offered) {
        workers_[offered]->offer(job, bound(offered + 1), bound(offered + 2));
      }
      job.run(job.body, 0, bound(1));
    } catch (...) {
      failure = std::current_exception();
    }
    for (Index i = 0; i < offered; ++i) workers_[i]->run_unless_taken();
    for (Index i = 0; i < offered; ++i) {
      if (auto theirs = workers_[i]->wait()) failure = std::move(theirs);
    }
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  std::atomic<bool> busy_ = false;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace

void run_on_pool(const Job& job) {
  static auto* const pool = new Pool;
  const Index parts = std::min<Index>(job.most_parts, threads());
  if (parts == 1 || !pool->try_run(job, parts)) job.run(job.body, 0, job.count);
}

}  // namespace cpu

int threads() { return cpu::thread_limit(); }

void set_threads(int count) {
  if (count < 1 || count > cpu::most_threads) {
    fail("the number of threads must be from 1 to ", cpu::most_threads, ", not ", count);
  }
  cpu::thread_limit() = count;
}

}  // namespace ferry
