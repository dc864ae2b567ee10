// What mpirun has told this process, and the cores that it gets. None of this needs MPI.
#pragma once

#include <bitset>
#include <span>

namespace ferry::distributed {

struct Launch {
  /// From the environment.
  static const Launch& get();

  bool launched = false;
  int rank = 0, size = 1;
  /// Whether mpirun itself has started this program, with the same arguments on every rank.
  bool same_everywhere = false;
  /// Whether it has bound the process to some cores without being asked to.
  bool bound_by_default = false;
};

using Cores = std::bitset<1024>;

/// Those that this thread may run on.
Cores own_cores();

struct CoreShare {
  bool unbind;  ///< because the ranks' bindings leave some of the machine idle
  int threads;
};

/// For a rank that is bound to `mine`, among `neighbours`: all ranks of its machine, itself
/// included. `within_reach` has the cores that they may spread to, and is empty if they must stay.
CoreShare share_cores(const Cores& mine, std::span<const Cores> neighbours,
                      const Cores& within_reach);

/// Makes that share this process's own.
void take_cores(std::span<const Cores> neighbours);

}  // namespace ferry::distributed
