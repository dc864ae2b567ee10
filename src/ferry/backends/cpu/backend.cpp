#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/packet.h>
#include <ferry/backends/factories.h>
#include <ferry/core/error.h>

#include <cstring>

namespace ferry {

Backend& cpu_backend() {
  static auto* const backend = new cpu::CpuBackend;
  return *backend;
}

std::string cpu::CpuBackend::description() const {
  return text_of(threads(), threads() == 1 ? " thread, " : " threads, ", lanes<float> * 32,
                 "-bit vectors");
}

void cpu::CpuBackend::upload(const void* from, const Array& to) {
  std::memcpy(to.host_data<void>(), from, to.bytes());
}

void cpu::CpuBackend::download(const Array& from, void* to) {
  std::memcpy(to, from.host_data<void>(), from.bytes());
}

}  // namespace ferry
