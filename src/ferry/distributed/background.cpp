#include <ferry/distributed/background.h>

#include <csignal>
#include <thread>
#include <utility>

namespace ferry::distributed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto stay_awake = std::chrono::milliseconds(50);
constexpr auto nap = std::chrono::microseconds(200);

}  // namespace

Pause waiting() {
  return [bedtime = Clock::now() + stay_awake] {
    Clock::now() < bedtime ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
  };
}

BackgroundSums::BackgroundSums(Sum sum, bool with_thread)
    : sum_(std::move(sum)), with_thread_(with_thread) {
  if (with_thread) std::thread(&BackgroundSums::serve, this).detach();
}

void BackgroundSums::start(Numbers numbers) {
  if (!with_thread_) return sum_(numbers, waiting());
  const std::scoped_lock lock(mutex_);
  unfinished_.push_back(numbers);
  changed_.notify_all();
}

void BackgroundSums::finish() {
  if (const std::exception_ptr failure = drain()) std::rethrow_exception(failure);
}

void BackgroundSums::abandon() noexcept { drain(); }

std::exception_ptr BackgroundSums::drain() {
  std::unique_lock lock(mutex_);
  awaited_ = true;
  changed_.wait(lock, [this] { return unfinished_.empty(); });
  awaited_ = false;
  return std::exchange(failure_, nullptr);
}

void BackgroundSums::serve() {
  sigset_t all;  // the host program's signals are for its own threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);

  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [this] { return !unfinished_.empty(); });
    const Numbers numbers = unfinished_.front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      // While backward runs, the cores are better spent on that.
      Pause eager;
      const auto pause = [&] {
        if (!awaited_) return std::this_thread::sleep_for(nap);
        if (!eager) eager = waiting();
        eager();
      };
      if (!failure) sum_(numbers, pause);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    unfinished_.pop_front();
    if (unfinished_.empty()) changed_.notify_all();
  }
}

}  // namespace ferry::distributed
