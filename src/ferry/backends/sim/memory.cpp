#include <ferry/backends/sim/memory.h>
#include <ferry/backends/sim/sim.h>
#include <ferry/core/error.h>

#include <cstdlib>
#include <cstring>
#include <limits>
#include <mutex>
#include <unordered_map>

namespace ferry::sim {
namespace {

struct Allocation {
  std::byte* memory;
  std::size_t bytes;
};

struct Heap {
  std::mutex mutex;
  std::unordered_map<const std::byte*, Allocation> allocations;  // by device address
  std::size_t in_use = 0;
  std::size_t limit = std::numeric_limits<std::size_t>::max();
};

Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

std::byte* device_address(std::byte* memory) {
  constexpr std::uintptr_t unmapped_bit = std::uintptr_t{1} << 54U;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(memory) ^ unmapped_bit);
}

}  // namespace

MemoryBlock allocate(std::size_t bytes) {
  const std::scoped_lock lock(heap().mutex);
  auto* memory =
      bytes <= heap().limit - heap().in_use ? static_cast<std::byte*>(std::malloc(bytes)) : nullptr;
  if (!memory) fail<OutOfMemory>("sim is out of memory: cannot allocate ", bytes, " bytes");
  std::memset(memory, 0xff, bytes);  // NaN, so that reading what was never written shows
  heap().allocations[device_address(memory)] = {memory, bytes};
  heap().in_use += bytes;
  return {device_address(memory), bytes};
}

void release(MemoryBlock block) noexcept {
  const std::scoped_lock lock(heap().mutex);
  std::free(heap().allocations.extract(block.address).mapped().memory);
  heap().in_use -= block.capacity;
}

std::byte* resolve(const Array& array) {
  const std::scoped_lock lock(heap().mutex);
  const auto found = heap().allocations.find(array.storage().address());
  if (found == heap().allocations.end())
    fail("sim was handed memory that belongs to ", array.device());

  const auto element = static_cast<Index>(size_of(array.dtype()));
  const Index offset = array.address() - array.storage().address();
  Index first = offset;
  Index last = offset;
  for (int axis = 0; axis < array.rank(); ++axis) {
    const Index reach = (array.size(axis) - 1) * array.stride(axis) * element;
    (reach < 0 ? first : last) += reach;
  }
  if (first < 0 || last + element > static_cast<Index>(found->second.bytes)) {
    fail("sim was handed a view of shape ", array.shape(), " that reaches outside its memory");
  }
  return found->second.memory + offset;
}

std::size_t bytes_in_use() {
  const std::scoped_lock lock(heap().mutex);
  return heap().in_use;
}

MemoryLimit::MemoryLimit(std::size_t spare_bytes) {
  const std::scoped_lock lock(heap().mutex);
  outer_ = heap().limit;
  heap().limit = heap().in_use + std::min(spare_bytes, outer_ - heap().in_use);
}

MemoryLimit::~MemoryLimit() {
  const std::scoped_lock lock(heap().mutex);
  heap().limit = outer_;
}

}  // namespace ferry::sim
