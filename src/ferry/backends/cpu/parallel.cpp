// The thread pool. Recurrent steps take microseconds, so workers must be awake when work comes;
// yet when cores are short, nobody may wait for a worker that is not running. So a part is only
// offered to its worker, and the caller takes back whatever has not been started. OpenMP's barriers
// lack the second property, and Eigen's pool the first.
#include <ferry/backends/cpu/host.h>
#include <ferry/backends/cpu/parallel.h>
#include <ferry/core/device.h>
#include <ferry/core/limits.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace ferry {
namespace cpu {
namespace {

constexpr auto stay_awake = std::chrono::milliseconds(1);

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::atomic<int>& thread_limit() {
  static std::atomic<int> limit = available_cores();
  return limit;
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
    wake();
  }

  /// The slot that it went into, or null if all are full.
  std::atomic<Errand*>* offer(Errand& errand) {
    for (auto& slot : errands_) {
      if (Errand* none = nullptr; !slot.compare_exchange_strong(none, &errand)) continue;
      wake();
      return &slot;
    }
    return nullptr;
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

  /// Whether it mostly does an empty job within the time that a shared cache needs. Now and then, a
  /// far core is that quick too.
  bool answers_quickly() {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    constexpr int majority = 4;
    int quick = 0;
    for (int slow = 0; quick < majority && slow < majority;) {
      const auto start = Clock::now();
      offer({[](const void*, Index, Index) {}, nullptr, 0, 0}, 0, 0);
      while (state_ != State::idle && Clock::now() - start < 2us) {
      }
      ++(Clock::now() - start < 250ns ? quick : slow);
      run_unless_taken();
      wait();
    }
    return quick == majority;
  }

  std::exception_ptr wait() {
    while (!spin_until([this] { return state_ == State::idle; })) {
    }
    return std::exchange(failure_, nullptr);
  }

 private:
  enum class State : std::uint8_t { idle, offered, taken };

  bool has_work() const {
    return state_ == State::offered ||
           std::ranges::any_of(errands_, [](const Errand* errand) { return errand != nullptr; });
  }

  void wake() {
    if (asleep_ == 0) return;
    asleep_ = 0;
    asleep_.notify_one();
  }

  [[noreturn]] void serve() {
    const FlushDenormals flush;
    while (true) {
      const auto bedtime = std::chrono::steady_clock::now() + stay_awake;
      while (!spin_until([this] { return has_work(); })) {
        if (std::chrono::steady_clock::now() < bedtime) continue;
        asleep_ = 1;
        if (!has_work()) asleep_.wait(1);
        asleep_ = 0;
        break;
      }
      run_unless_taken();
      for (auto& slot : errands_) {
        if (Errand* errand = slot ? slot.exchange(nullptr) : nullptr) errand->run();
      }
    }
  }

  std::atomic<State> state_ = State::idle;
  Job job_{};
  Index begin_ = 0, end_ = 0;
  std::exception_ptr failure_;
  alignas(64) std::atomic<Errand*> errands_[4]{};
  alignas(64) std::atomic<int> asleep_ = 0;  // as wide as a futex
};

class Pool {
 public:
  bool try_run(const Job& job) {
    const Index parts = job.parts;
    if (!try_lock()) return false;
    std::exception_ptr failure;
    const auto bound = [&](Index part) { return job.count * part / parts; };
    Index offered = 0;
    try {
      hire(parts - 1);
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
    unlock();
    if (failure) std::rethrow_exception(failure);
    return true;
  }

  bool workers_are_near(double cycles) {
    const std::unique_lock lock(*this, std::try_to_lock);
    if (!lock) return false;
    cycles_to_next_look_ -= cycles;
    if (cycles_to_next_look_ > 0) return near_;
    const int count = threads() - 1;
    hire(count);
    near_ = std::all_of(workers_.begin(), workers_.begin() + count,
                        [](const auto& worker) { return worker->answers_quickly(); });
    // Asking wakes those that slept, so they soon get another chance, and then ever fewer.
    pause_ = near_ ? shortest_pause : std::min(2 * pause_, longest_pause);
    retrying_ = !near_ && !retrying_;
    cycles_to_next_look_ = retrying_ ? 1e6 : pause_;
    return near_;
  }

  std::atomic<Errand*>* offer(Errand& errand, Index number) {
    const std::unique_lock lock(*this, std::try_to_lock);
    const int count = threads() - 1;
    if (!lock || count == 0) return nullptr;
    hire(count);
    // Workers with errands would be late for the parts of small jobs.
    near_ = false;
    cycles_to_next_look_ = shortest_pause;
    return workers_[number % count]->offer(errand);
  }

  bool try_lock() { return !busy_.load(std::memory_order_relaxed) && !busy_.exchange(true); }
  void unlock() { busy_.store(false, std::memory_order_release); }

 private:
  // In cycles of work that the answer matters for.
  static constexpr double shortest_pause = 5e6, longest_pause = 2e8;

  void hire(Index count) {
    while (std::ssize(workers_) < count) workers_.push_back(std::make_unique<Worker>());
  }

  std::atomic<bool> busy_ = false;
  bool near_ = false, retrying_ = false;
  double pause_ = shortest_pause;
  double cycles_to_next_look_ = shortest_pause;  // a small program needs no threads
  std::vector<std::unique_ptr<Worker>> workers_;
};

/// In the child of a fork, where an errand that was under way never ends.
bool workers_are_gone = false;

Pool& pool() {
  static auto* const pool = new Pool;
  return *pool;
}

}  // namespace

constinit thread_local bool FlushDenormals::active_ = false;

bool workers_are_near(double cycles) { return pool().workers_are_near(cycles); }

void run_on_pool(const Job& job) {
  if (!pool().try_run(job)) job.run(job.body, 0, job.count);
}

void HostBackend::run_tasks(Index count, double cycles, const std::function<void(Index)>& task) {
  parallel_for(count, cycles, [&task](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) task(i);
  });
}

Index HostBackend::threads_for(double cycles) { return parts_for(cycles); }

Errand::Errand(void (*run)(const void*), const void* body) : run_(run), body_(body) {
  static std::atomic<Index> made = 0;
  number_ = made++;
  if (number_ == 0) pthread_atfork(nullptr, nullptr, [] { workers_are_gone = true; });
}

void Errand::offer() { slot_ = workers_are_gone ? nullptr : pool().offer(*this, number_); }

bool Errand::collect() {
  auto* slot = std::exchange(slot_, nullptr);
  if (!slot) return false;
  const auto is_done = [this] { return runs_.load(std::memory_order_acquire) > collected_runs_; };
  if (Errand* self = this; !is_done() && slot->compare_exchange_strong(self, nullptr)) return false;
  while (!spin_until(is_done)) {
    if (workers_are_gone) return false;
  }
  ++collected_runs_;
  return true;
}

void Errand::run() {
  run_(body_);
  runs_.store(runs_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

}  // namespace cpu

int threads() { return cpu::thread_limit(); }

void set_threads(int count) {
  if (count < 1 || count > limits::threads) {
    fail("the number of threads must be from 1 to ", limits::threads, ", not ", count);
  }
  cpu::thread_limit() = count;
}

}  // namespace ferry
