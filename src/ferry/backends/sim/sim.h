// Controls for `Device::sim()`, for tests.
#pragma once

#include <cstddef>

namespace ferry::sim {

/// The bytes that its arrays take up now.
std::size_t bytes_in_use();

/// While one exists, the device runs out of memory rather than grow by more than `spare_bytes`.
class [[nodiscard]] MemoryLimit {
 public:
  explicit MemoryLimit(std::size_t spare_bytes);
  ~MemoryLimit();
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;

 private:
  std::size_t outer_;
};

}  // namespace ferry::sim
