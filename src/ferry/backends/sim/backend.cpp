// The smallest complete back end, and so the example to follow: only the required entries.
#include <ferry/backends/factories.h>
#include <ferry/backends/launched/backend.h>
#include <ferry/backends/launched/host_launcher.h>
#include <ferry/backends/sim/memory.h>

#include <cstring>

namespace ferry::sim {
namespace {

struct Launcher : HostLauncher {
  static std::byte* address(const Array& array) { return resolve(array); }

  static Array sort(const Array& keys, const Array& positions, int bits) {
    Array order = positions.empty_like(positions.shape());
    sorter(address, keys, positions, order, bits)();
    return order;
  }
};

/// A function from (batch, row, column) to that element of a matrix or a batch of them.
template <class T>
auto matrices(const Array& array) {
  return [first = reinterpret_cast<T*>(resolve(array)),
          apart = array.rank() == 3 ? array.stride(0) : 0, down = array.stride(-2),
          across = array.stride(-1)](Index batch, Index row, Index column) -> T& {
    return first[batch * apart + row * down + column * across];
  };
}

class SimBackend final : public LaunchedBackend<Launcher> {
 public:
  SimBackend() : LaunchedBackend({}) {}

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

  void gemm(const Gemm& call) override {
    with_floating(call.c.dtype(), [&]<class T>() {
      const auto a = matrices<T>(call.a);
      const auto b = matrices<T>(call.b);
      const auto c = matrices<T>(call.c);
      const T* bias = call.bias ? data<T>(*call.bias) : nullptr;
      const Index rows = call.c.size(-2);
      const Index columns = call.c.size(-1);
      const Index depth = call.a.size(-1);
      Launcher::each(call.c.count(), [&](Index item) {
        const Index column = item % columns;
        const Index row = item / columns % rows;
        const Index batch = item / columns / rows;
        T sum = 0;
        for (Index k = 0; k < depth; ++k) sum += a(batch, row, k) * b(batch, k, column);
        T& out = c(batch, row, column);
        out = sum + (call.accumulate ? out : bias ? bias[column] : 0);
      });
    });
  }
};

}  // namespace
}  // namespace ferry::sim

ferry::Backend& ferry::sim_backend() {
  static auto* const backend = new sim::SimBackend;
  return *backend;
}
