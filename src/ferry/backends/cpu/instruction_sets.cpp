// Picks one of the builds of simd/ when the CPU is first used.
#include <ferry/core/backend.h>
#include <ferry/core/error.h>

#include <cstdlib>

extern "C" ferry::Backend* ferry_cpu_avx512();
extern "C" ferry::Backend* ferry_cpu_avx2();
extern "C" ferry::Backend* ferry_cpu_baseline();

namespace ferry {
namespace {

struct InstructionSet {
  std::string_view name;
  bool runs_here;
  Backend* (*make_backend)();
};

/// The fastest first. The features are those that cmake/cpu.cmake compiles for.
std::vector<InstructionSet> built_sets() {
#ifdef __x86_64__
  __builtin_cpu_init();  // a static tensor may come before the constructor that would call it
  [[maybe_unused]] const bool avx2 = __builtin_cpu_supports("avx2") &&
                                     __builtin_cpu_supports("fma") &&
                                     __builtin_cpu_supports("bmi2");
  [[maybe_unused]] const bool avx512 =
      avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
  return {
#ifdef FERRY_HAS_avx512
      {"avx512", avx512, ferry_cpu_avx512},
#endif
#ifdef FERRY_HAS_avx2
      {"avx2", avx2, ferry_cpu_avx2},
#endif
#ifdef FERRY_HAS_baseline
      {"baseline", true, ferry_cpu_baseline},
#endif
  };
}

Backend* make_cpu_backend() {
  const char* variable = secure_getenv("FERRY_CPU");
  const std::string_view wanted = variable ? variable : "";
  std::string usable;
  for (const InstructionSet& set : built_sets()) {
    if (!set.runs_here) continue;
    if (wanted.empty() || wanted == set.name) return set.make_backend();
    usable += text_of(usable.empty() ? "" : ", ", set.name);
  }
  if (usable.empty()) {
    fail("this build of ferry is for a newer CPU; build it here, or without FERRY_NATIVE");
  }
  fail("FERRY_CPU is '", wanted, "', but this build on this CPU has only: ", usable);
}

}  // namespace

Device Device::cpu() {
  static Backend* const backend = make_cpu_backend();  // never destroyed: tensors may outlive it
  return Device(*backend);
}

}  // namespace ferry
