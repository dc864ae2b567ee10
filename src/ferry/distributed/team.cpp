#include <ferry/core/error.h>
#include <ferry/core/plugins.h>
#include <ferry/core/random.h>
#include <ferry/distributed/background.h>
#include <ferry/distributed/launch.h>
#include <ferry/distributed/team.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <numeric>

namespace ferry::distributed {
namespace {

/// How long a rank that has failed waits for the others' next roll call, before it speaks alone.
constexpr auto longest_farewell = std::chrono::seconds(10);

constexpr std::string_view failing = "failing";
constexpr std::string_view ending = "ending";

std::string machine_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Transport* open_transport(const Launch& launch) {
  try {
    const auto open = reinterpret_cast<decltype(&ferry_mpi)>(plugin_entry("mpi", "ferry_mpi"));
    Transport* transport = open(transport_version);
    if (!transport) fail("its MPI plug-in belongs to another version");
    if (transport->size() != launch.size) {
      fail("its MPI finds ", transport->size(),
           "; use the mpirun of the MPI that it was built with");
    }
    return transport;
  } catch (const Error& error) {
    fail("this is one of ", launch.size, " ranks, but ferry cannot join them: ", error.what());
  }
}

}  // namespace

struct Team::Answer {
  Answer() = default;
  Answer(std::string_view what, std::size_t size, bool may_differ)
      : bytes(size), sizes_may_differ(may_differ) {
    what.copy(text.data(), text.size() - 1);
  }

  std::string_view purpose() const { return text.data(); }
  bool matches(const Answer& other) const {
    return text == other.text && sizes_may_differ == other.sizes_may_differ &&
           (sizes_may_differ || bytes == other.bytes);
  }
  std::string description() const {
    if (purpose() == ending) return "has ended";
    return text_of("is in ", purpose(), sizes_may_differ ? "" : text_of(" with ", bytes, " bytes"));
  }

  std::size_t bytes = 0;
  std::array<char, 31> text{};
  bool sizes_may_differ = false;
};

Team& Team::get() {
  static Team* const team = new Team;
  return *team;
}

Team::Team() {
  const Launch& launch = Launch::get();
  if (!launch.launched) return;
  if (launch.size > 1) join();
  std::vector<Cores> neighbours;
  for (int rank = 0; const std::string& cores : gather("joining", own_cores().to_string())) {
    if (machines_[rank++] == machines_[rank_]) neighbours.emplace_back(cores);
  }
  take_cores(neighbours);
}

void Team::join() {
  transport_ = open_transport(Launch::get());
  rank_ = transport_->rank();
  size_ = transport_->size();
  machines_ = gather("joining", machine_name());
  dropout_salt() = rank_;
  static const pid_t member = ::getpid();  // a forked child is none
  ::on_exit(
      [](int status, void*) {
        if (::getpid() == member) get().leave(status);
      },
      nullptr);
}

/// Closing waits for all ranks. A process that exits without it makes mpirun end the others.
void Team::leave(int status) noexcept {
  if (lost_touch_ || !transport_->is_open() || (status != 0 && !agreed_error_)) return;
  try {
    await_background();
    call_roll({ending, 0, false}, waiting());
  } catch (const std::exception&) {
    if (!agreed_error_) return;
  }
  transport_->close();
}

int Team::local_rank() const {
  return static_cast<int>(
      std::count(machines_.begin(), machines_.begin() + rank_, machines_[rank_]));
}

std::string Team::name(int rank) const {
  const bool one_machine =
      std::ranges::count(machines_, machines_.front()) == std::ssize(machines_);
  return text_of("rank ", rank, one_machine ? "" : " on " + machines_[rank]);
}

std::vector<std::size_t> Team::call_roll(const Answer& mine, const Pause& pause,
                                         std::string_view failure) {
  if (agreed_error_) fail(*agreed_error_);
  if (lost_touch_) fail("this rank has given up, and cannot reach the others any more");
  std::vector<Answer> answers(size_);
  transport_->gather(&mine, std::vector<int>(size_, sizeof mine), answers.data(), pause);
  if (mine.purpose() == failing ||
      !std::ranges::all_of(answers, [&](const Answer& other) { return mine.matches(other); })) {
    agreed_error_ = explain(answers, failure, pause);
    fail(*agreed_error_);
  }
  std::vector<std::size_t> sizes(size_);
  std::ranges::transform(answers, sizes.begin(), &Answer::bytes);
  return sizes;
}

std::string Team::explain(std::span<const Answer> answers, std::string_view failure,
                          const Pause& pause) {
  const auto failed = std::ranges::find(answers, failing, &Answer::purpose);
  if (failed == answers.end()) {
    const auto other = std::ranges::find_if(
        answers, [&](const Answer& answer) { return !answer.matches(answers.front()); });
    return text_of("the ranks are out of step: ", name(0), ' ', answers.front().description(),
                   ", while ", name(other - answers.begin()), ' ', other->description());
  }
  std::vector<std::size_t> sizes;
  for (const Answer& answer : answers)
    sizes.push_back(answer.purpose() == failing ? answer.bytes : 0);
  const std::vector<std::string> messages = gather(failure, sizes, pause);
  const auto first = static_cast<int>(failed - answers.begin());
  const bool everywhere = std::ranges::count(messages, messages[first]) == size_;
  return everywhere ? messages[first] : text_of(name(first), ": ", messages[first]);
}

std::optional<std::string> Team::give_up(std::string_view message) {
  if (!transport_) return std::string(message);
  if (background_) background_->abandon();
  const auto impatient = [pause = waiting(),
                          deadline = std::chrono::steady_clock::now() + longest_farewell] {
    // MPI may yet write to the memory of the call that is under way, so it is never called again.
    if (std::chrono::steady_clock::now() > deadline) fail("the other ranks do not answer");
    pause();
  };
  try {
    call_roll({failing, message.size(), true}, impatient, message);
  } catch (const Error&) {
    lost_touch_ = !agreed_error_;
  }
  if (lost_touch_) return text_of(name(rank_), ": ", message);
  return rank_ == 0 ? agreed_error_ : std::nullopt;
}

std::vector<std::string> Team::gather(std::string_view mine, std::span<const std::size_t> sizes,
                                      const Pause& pause) {
  const std::size_t total = std::reduce(sizes.begin(), sizes.end());
  if (total > INT_MAX) fail("the ranks cannot gather ", total, " bytes; the limit is 2 GiB");
  std::string all(total, 0);
  transport_->gather(mine.data(), std::vector<int>(sizes.begin(), sizes.end()), all.data(), pause);
  std::vector<std::string> parts;
  for (std::size_t at = 0; const std::size_t size : sizes) {
    parts.push_back(all.substr(at, size));
    at += size;
  }
  return parts;
}

std::vector<std::string> Team::gather(std::string_view purpose, std::string_view mine) {
  if (!transport_) return {std::string(mine)};
  await_background();
  return gather(mine, call_roll({purpose, mine.size(), true}, waiting()), waiting());
}

void Team::broadcast(std::string_view purpose, std::span<std::byte> bytes) {
  if (!transport_) return;
  await_background();
  call_roll({purpose, bytes.size(), false}, waiting());
  transport_->broadcast(bytes, waiting());
}

void Team::sum(std::string_view purpose, Numbers numbers, const Pause& pause) {
  call_roll({purpose, numbers.count * size_of(numbers.dtype), false}, pause);
  transport_->sum(numbers, pause);
}

void Team::sum(std::string_view purpose, Numbers numbers) {
  if (!transport_) return;
  await_background();
  sum(purpose, numbers, waiting());
}

Sums& Team::background_sums() {
  if (!background_) {
    background_ = new BackgroundSums(
        [this](Numbers numbers, const Pause& pause) { sum("a sum of gradients", numbers, pause); },
        transport_->allows_threads());
  }
  return *background_;
}

void Team::await_background() {
  if (background_) background_->finish();
}

}  // namespace ferry::distributed
