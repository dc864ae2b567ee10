#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace ferry::test {

/// A broken promise must end the process, for libFuzzer to keep the input.
inline void require(bool holds) {
  if (!holds) std::abort();
}

/// A file in memory with these bytes. It lasts until the next call.
inline std::filesystem::path as_file(const std::uint8_t* bytes, std::size_t size) {
  static const int descriptor = ::memfd_create("input", 0);
  require(::ftruncate(descriptor, 0) == 0);
  require(::pwrite(descriptor, bytes, size, 0) == static_cast<ssize_t>(size));
  return "/proc/self/fd/" + std::to_string(descriptor);
}

}  // namespace ferry::test
