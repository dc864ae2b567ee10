#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/packet.h>
#include <ferry/core/error.h>

namespace ferry::cpu {

std::string CpuBackend::description() const {
  return text_of(threads(), threads() == 1 ? " thread, " : " threads, ", lanes<float> * 32,
                 "-bit vectors");
}

/// The only symbol that this build exports, under a name that has its instruction set.
extern "C" Backend* FERRY_MAKE_BACKEND() { return new CpuBackend; }

}  // namespace ferry::cpu
