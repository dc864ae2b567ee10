#pragma once

#include <ferry/distributed/transport.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

namespace ferry::distributed {

/// For a thread with nothing else to do. It stays awake for as long as ranks usually differ, and
/// then leaves its core to those that it waits for.
Pause waiting();

/// Runs sums on a thread of its own, since one op of a backward pass can take longer than they do,
/// and MPI rests while nobody calls it. It is never destroyed.
class BackgroundSums final : public Sums {
 public:
  using Sum = std::function<void(Numbers, const Pause&)>;

  /// Without a thread, each sum runs when it is started.
  BackgroundSums(Sum sum, bool with_thread);

  void start(Numbers numbers) override;
  void finish() override;
  /// The other ranks count on the sums that were started, so this waits for them too.
  void abandon() noexcept override;

 private:
  [[noreturn]] void serve();
  std::exception_ptr drain();

  Sum sum_;
  bool with_thread_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Numbers> unfinished_;
  std::exception_ptr failure_;
  std::atomic<bool> awaited_ = false;
};

}  // namespace ferry::distributed
