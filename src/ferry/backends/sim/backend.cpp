// It has only the required entries, so it tests the defaults of the optional ones.
#include <ferry/backends/factories.h>
#include <ferry/backends/launched/backend.h>
#include <ferry/backends/launched/host_launcher.h>
#include <ferry/backends/sim/memory.h>

#include <cstring>

namespace ferry::sim {
namespace {

class SimBackend final : public LaunchedBackend<HostLauncher<resolve>> {
 public:
  std::string name() const override { return "sim"; }
  std::string description() const override {
    return "a simulated device with its own memory, for tests; slow, and not a GPU";
  }

  MemoryBlock allocate(std::size_t bytes) override { return sim::allocate(bytes); }
  void release(MemoryBlock block) noexcept override { sim::release(block); }
  void upload(const void* from, const Array& to) override {
    std::memcpy(resolve(to), from, to.bytes());
  }
  void download(const Array& from, void* to) override {
    std::memcpy(to, resolve(from), from.bytes());
  }
};

}  // namespace
}  // namespace ferry::sim

ferry::Backend& ferry::sim_backend() {
  static auto* const backend = new sim::SimBackend;
  return *backend;
}
