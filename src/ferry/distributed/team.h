// The ranks of a job, as one of them sees it.
#pragma once

#include <ferry/distributed/transport.h>

#include <optional>
#include <vector>

namespace ferry::distributed {

class BackgroundSums;

/// Every collective begins with a roll call, in which each rank says what it is about to do.
/// Failing and ending are answers too, so where a rank would wait for ever, or add up the wrong
/// numbers, all of them throw the same error instead. A `purpose` is a short name for that error to
/// use.
class Team {
 public:
  /// Joins the others on first use. Without mpirun, this process is the whole team.
  static Team& get();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Of each rank.
  const std::vector<std::string>& machines() const { return machines_; }
  /// This one's place among the ranks of its machine.
  int local_rank() const;
  /// "rank 3", with its machine if there are several.
  std::string name(int rank) const;

  std::vector<std::string> gather(std::string_view purpose, std::string_view mine);
  void broadcast(std::string_view purpose, std::span<std::byte> bytes);
  void sum(std::string_view purpose, Numbers numbers);
  /// For the host's memory.
  Sums& background_sums();

  /// See `ranks::give_up`.
  std::optional<std::string> give_up(std::string_view message);

 private:
  struct Answer;

  Team();
  void join();
  void leave(int status) noexcept;

  /// Returns each rank's number of bytes.
  std::vector<std::size_t> call_roll(const Answer& mine, const Pause& pause,
                                     std::string_view failure = {});
  std::string explain(std::span<const Answer> answers, std::string_view failure,
                      const Pause& pause);
  std::vector<std::string> gather(std::string_view mine, std::span<const std::size_t> sizes,
                                  const Pause& pause);
  void sum(std::string_view purpose, Numbers numbers, const Pause& pause);
  /// Lets this thread have the transport.
  void await_background();

  Transport* transport_ = nullptr;
  BackgroundSums* background_ = nullptr;
  int rank_ = 0, size_ = 1;
  std::vector<std::string> machines_{1};
  std::optional<std::string> agreed_error_;
  bool lost_touch_ = false;
};

}  // namespace ferry::distributed
