#pragma once

#include <ferry/core/backend.h>

namespace ferry::cpu {

/// The part of the CPU back end that is the same for every instruction set: its memory.
class HostBackend : public Backend {
 public:
  std::string name() const final { return "cpu"; }

  MemoryBlock allocate(std::size_t bytes) final;
  void release(MemoryBlock block) noexcept final;
  void upload(const void* from, const Array& to) final;
  void download(const Array& from, void* to) final;

 protected:
  HostBackend() : Backend(/*is_host=*/true) {}
};

}  // namespace ferry::cpu
