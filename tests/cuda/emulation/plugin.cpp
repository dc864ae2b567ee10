#include <ferry/backends/cuda/backend.h>
#include <ferry/backends/launched/host_launcher.h>

#include "stream.h"

namespace ferry::emulation {
namespace {

struct Launcher {
  static std::byte* address(const Array& array) { return cuda::device_address(array); }

  template <class Body>
  void each(Index items, const Body& body) const {
    launch(items, [=] { HostLauncher<address>::each(items, body); });
  }

  template <class Body>
  void teams(Index items, Index width, const Body& body) const {
    launch(items, [=] { HostLauncher<address>::teams(items, width, body); });
  }

  Array sort(const Array& keys, const Array& positions, int bits) const {
    Array order = positions.empty_like(positions.shape());
    launch(keys.count(), HostLauncher<address>::sorter(keys, positions, order, bits));
    return order;
  }

  void launch(Index items, std::function<void()> kernel) const {
    if (items < 1) fail("a kernel was launched with an empty grid");
    const cuda::Context::Turn turn(*context);
    enqueue(context->stream(), std::move(kernel));
  }

  cuda::Context* context;
};

}  // namespace
}  // namespace ferry::emulation

const ferry::Plugin* ferry_plugin() {
  return ferry::cuda::CudaBackend<ferry::emulation::Launcher>::plugin();
}
