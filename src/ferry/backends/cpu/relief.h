// Equal shares of a job seldom end together: cores differ, another program may be using half of
// one, and some sequences are longer. So a thread that has finished takes over part of what another
// has left.
#pragma once

#include <ferry/backends/cpu/parallel.h>

#include <mutex>
#include <optional>
#include <vector>

namespace ferry::cpu {

/// Items that do not depend on each other, and have yet to go through the stages from `stage` on.
struct Piece {
  Index begin, end;
  Index stage = 0;
  Index part = 0;  ///< which share it comes from, if they differ in more than their items
};

/// One for each `parallel_for`, whose threads call `run`.
class Relief {
 public:
  /// A short job would lose more by its threads meeting than it could gain.
  explicit Relief(double cycles) : is_on_(cycles >= 4 * fewest_cycles_if_far * threads()) {}

  /// Calls `work(piece)`, and then the same for what other threads give up, until none is working.
  template <class Work>
  void run(Piece own, const Work& work) {
    if (is_on_) ++unfinished_;
    for (std::optional piece = own; piece; piece = is_on_ ? take() : std::nullopt) {
      const Finisher finisher{*this};
      work(*piece);
    }
  }

  /// Whether a thread is idle, and that much work would be worth handing to it.
  bool wants(double cycles) const {
    return wanted_.load(std::memory_order_relaxed) > 0 && cycles >= fewest_cycles_if_far / 2;
  }
  void give(Piece piece);

 private:
  struct Finisher {
    ~Finisher() {
      if (relief.is_on_) --relief.unfinished_;
    }
    Relief& relief;
  };

  std::optional<Piece> take();

  bool is_on_;
  std::atomic<int> wanted_ = 0;  ///< idle threads, less the pieces that wait for one
  /// Shares that nobody has started do not count, so no thread waits for one that is not running.
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> has_spare_ = false;
  std::mutex mutex_;
  std::vector<Piece> spare_;
};

}  // namespace ferry::cpu
