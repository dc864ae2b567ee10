// A back end outside ferry's source tree. This device runs on the host and meters what a model asks
// of it; an accelerator's would call its driver in the same places.
#include <ferry/backends/launched/backend.h>
#include <ferry/backends/launched/host_launcher.h>
#include <ferry/ferry.h>

#include <cstdlib>
#include <cstring>
#include <iostream>

using namespace ferry;

/// LaunchedBackend has a kernel for every op, and its launcher runs them. That leaves the memory.
class Meter final : public LaunchedBackend<HostLauncher<>> {
 public:
  std::string name() const override { return "meter"; }
  std::string description() const override { return "counts memory and multiplications"; }

  MemoryBlock allocate(std::size_t bytes) override {
    auto* address = static_cast<std::byte*>(std::malloc(bytes));
    if (!address) fail<OutOfMemory>("meter is out of memory: cannot allocate ", bytes, " bytes");
    bytes_in_use += bytes;
    return {address, bytes};
  }
  void release(MemoryBlock block) noexcept override {
    bytes_in_use -= block.capacity;
    std::free(block.address);
  }
  void upload(const void* from, const Array& to) override {
    std::memcpy(to.address(), from, to.bytes());
  }
  void download(const Array& from, void* to) override {
    std::memcpy(to, from.address(), from.bytes());
  }

  /// Any entry can be replaced. This is where a BLAS would go.
  void gemm(const Gemm& call) override {
    multiplications += call.c.count() * call.a.size(-1);
    LaunchedBackend::gemm(call);
  }

  // Any thread may call a back end.
  std::atomic<std::size_t> bytes_in_use = 0;
  std::atomic<Index> multiplications = 0;
};

int main() try {
  Meter meter;  // must outlive its tensors
  const Device device(meter);

  bool right = true;
  for (const auto& [subject, fault] : check_device(device)) {
    std::cout << subject << ": " << (fault.empty() ? "ok" : fault) << '\n';
    right = right && fault.empty();
  }

  // It is a device like any other.
  nn::Linear layer(20, 10);
  layer.to(device);
  meter.multiplications = 0;
  std::cout << layer(randn({3, 20}))[0] << '\n';
  std::cout << meter.multiplications << " multiplications, " << meter.bytes_in_use << " bytes\n";
  right = right && meter.multiplications == 3 * 20 * 10;
  return right && meter.bytes_in_use == layer.parameter_count() * sizeof(float) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
