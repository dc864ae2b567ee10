#pragma once

#include <ferry/core/backend.h>

namespace ferry::cpu {

/// The part of the CPU back end that is the same for every instruction set.
class HostBackend : public Backend {
 public:
  std::string name() const final { return "cpu"; }

  MemoryBlock allocate(std::size_t bytes) final;
  void release(MemoryBlock block) noexcept final;
  void upload(const void* from, const Array& to) final;
  void download(const Array& from, void* to) final;

  void map_many(std::span<const Map> calls) final;
  void run_tasks(Index count, double cycles, const std::function<void(Index)>& task) final;
  Index threads_for(double cycles) final;

 protected:
  /// Does the call if it is a copy that would take longer to plan than to do.
  static bool copy_if_short(const Map& call);

  HostBackend() : Backend(/*is_host=*/true) {}
};

}  // namespace ferry::cpu
