// The one file that knows which back ends exist. `Device::cpu` is apart, so that a program that
// asks for nothing else links nothing else, and `Device::best` is with the check that it runs.
#include <dlfcn.h>
#include <ferry/backends/factories.h>
#include <ferry/backends/plugin.h>
#include <ferry/core/error.h>
#include <ferry/core/plugins.h>

#include <charconv>
#include <map>
#include <mutex>

namespace ferry {
namespace {

const Plugin& load_cuda_plugin() {
  if (!chosen_plugin("cuda")) {
    if (!FERRY_HAS_CUDA) fail<DeviceAbsent>("this build of ferry has no CUDA back end");
    // Loading cuBLAS takes a tenth of a second, so it is not even tried without a driver.
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) fail<DeviceAbsent>("no NVIDIA driver is installed");
  }
  void* entry = plugin_entry("cuda", "ferry_plugin");
  const Plugin& plugin = *reinterpret_cast<decltype(&ferry_plugin)>(entry)();
  if (plugin.build != Plugin::this_build) fail("its plug-in belongs to another version of ferry");
  return plugin;
}

const Plugin& cuda_plugin() {
  static const Plugin& plugin = load_cuda_plugin();
  return plugin;
}

Backend& cuda_backend(int index) {
  const int count = cuda_plugin().device_count();
  if (index < 0 || index >= count)
    fail<DeviceAbsent>("the last GPU of this machine is cuda:", count - 1);

  static std::mutex mutex;
  static auto* const opened = new std::map<int, Backend*>;
  const std::scoped_lock lock(mutex);
  Backend*& backend = (*opened)[index];
  if (!backend) backend = cuda_plugin().open(index);
  return *backend;
}

}  // namespace

Device Device::sim() { return Device(sim_backend()); }

Device Device::cuda(int index) {
  try {
    return Device(cuda_backend(index));
  } catch (const DeviceAbsent& error) {
    fail<DeviceAbsent>("cuda:", index, " cannot be used: ", error.what());
  } catch (const Error& error) {
    fail("cuda:", index, " cannot be used: ", error.what());
  }
}

std::vector<Device> Device::all() {
  std::vector<Device> devices{cpu(), sim()};
  int count = 0;
  try {
    count = cuda_plugin().device_count();
  } catch (const Error&) {
    return devices;
  }
  for (int index = 0; index < count; ++index) {
    try {
      devices.push_back(cuda(index));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another process may have it all
    }
  }
  return devices;
}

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
