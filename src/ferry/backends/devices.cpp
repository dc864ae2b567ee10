// The one file that knows which back ends exist.
#include <ferry/backends/factories.h>
#include <ferry/core/error.h>

#include <charconv>

namespace ferry {

Device Device::cpu() { return Device(cpu_backend()); }
Device Device::sim() { return Device(sim_backend()); }

Device Device::cuda(int index) {
  fail("cuda:", index, " cannot be used: this build of ferry has no CUDA back end");
}

Device Device::best() { return cpu(); }

std::vector<Device> Device::all() { return {cpu(), sim()}; }

Device Device::parse(std::string_view name) {
  if (name == "auto") return best();
  if (name == "cpu") return cpu();
  if (name == "sim") return sim();
  if (name == "cuda") return cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    const char* end = name.data() + name.size();
    int index = -1;
    if (std::from_chars(name.data() + prefix.size(), end, index).ptr == end && index >= 0) {
      return cuda(index);
    }
  }
  fail("there is no device '", name, "'; the names are auto, cpu, cuda, cuda:N and sim");
}

}  // namespace ferry
