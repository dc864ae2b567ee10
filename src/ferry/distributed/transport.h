// What passes between ferry and the plug-ins that call MPI and NCCL.
#pragma once

#include <ferry/core/dtype.h>

#include <functional>
#include <span>
#include <string>

namespace ferry::distributed {

/// Raise it whenever this file changes.
inline constexpr int transport_version = 1;

/// Called again and again while a collective is under way. It may throw, to stop waiting for good.
using Pause = std::function<void()>;

/// Contiguous numbers, of any dtype but bool.
struct Numbers {
  std::byte* address;
  std::size_t count;
  DType dtype;
};

/// Collectives on the host's memory, for one thread at a time. It is never destroyed.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Whether any thread may call it.
  virtual bool allows_threads() const = 0;
  /// False once a program that uses MPI itself has finalized it.
  virtual bool is_open() const = 0;

  /// Puts the bytes of all ranks, whose `sizes` each rank knows, one after another into `all`.
  virtual void gather(const void* mine, std::span<const int> sizes, void* all, const Pause&) = 0;
  /// From rank 0.
  virtual void broadcast(std::span<std::byte> bytes, const Pause&) = 0;
  /// In place, adding in the order of the ranks, so all of them get the same bits.
  virtual void sum(Numbers numbers, const Pause&) = 0;
  /// All ranks must call it, or none.
  virtual void close() = 0;
};

/// Sums over all ranks that go on in the background, in the order in which they were started.
class Sums {
 public:
  virtual ~Sums() = default;

  /// The numbers must be final, and stay where they are until one of the other two has returned.
  virtual void start(Numbers numbers) = 0;
  virtual void finish() = 0;
  /// After an error.
  virtual void abandon() noexcept = 0;
};

/// The same for the memory of one GPU on each rank. It is never destroyed.
class GpuSums : public Sums {
 public:
  /// Tells this GPU from the others of its machine.
  virtual std::string bus() const = 0;
  /// One rank makes an invitation, and all connect with it.
  virtual std::string invitation() const = 0;
  virtual void connect(const std::string& invitation, int rank, int size) = 0;
};

}  // namespace ferry::distributed

// The plug-ins' only symbols. Each gives null if `version` is not its own.
extern "C" ferry::distributed::Transport* ferry_mpi(int version);
extern "C" ferry::distributed::GpuSums* ferry_nccl(int version, int gpu);
