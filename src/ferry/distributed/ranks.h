// The processes that mpirun has started. The first call joins them. Without mpirun there is one
// rank, and all of this costs nothing. docs/distributed.md has the rules.
#pragma once

#include <ferry/core/lengths.h>
#include <ferry/core/safetensors.h>

#include <optional>

namespace ferry::ranks {

int count();
/// From 0.
int mine();
/// Whether this is the one to print and save.
inline bool is_first() { return mine() == 0; }
/// How many machines they run on.
int machines();

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

/// This rank's part of `total` things. The parts differ by at most one, and the last may be empty.
Range share(Index total);
Tensor share(const Tensor& batch, int axis);
Lengths share(const Lengths& lengths);

// All ranks must make the calls below in the same order, from one thread at a time. If one of them
// does not, or has failed or ended, all throw.

/// As `Device::parse`, but "auto" and "cuda" give each rank of a machine a GPU of its own.
Device device(std::string_view name = "auto");

/// The same bits on every rank, without a history.
Tensor sum(const Tensor& x);
std::vector<double> sum(std::vector<double> values);
bool any(bool condition);
/// Returns when all ranks have come here.
void barrier();

/// What each rank has. Tensors may differ in shape or be undefined, and arrive on the CPU.
std::vector<std::string> gather(std::string_view text);
std::vector<Tensor> gather(const Tensor& x);

/// What the first rank has. The others get tensors on the CPU.
std::string broadcast(std::string_view text);
Tensor broadcast(const Tensor& x);
Archive broadcast(const Archive& archive);
void broadcast_bytes(std::span<std::byte> bytes);

template <class T>
  requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>)
T broadcast(T value) {
  broadcast_bytes(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

/// Throws on all ranks, naming the first value that is not the same on all.
void require_same(const std::map<std::string, std::string>& values);

/// For the handler of an error that ends the program. It makes the other ranks throw, and gives one
/// of them the message to print. No call may follow it.
std::optional<std::string> give_up(std::string_view message);

}  // namespace ferry::ranks
