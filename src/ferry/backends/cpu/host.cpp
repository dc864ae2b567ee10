// A caching allocator. Training asks for the same sizes step after step, and memory fresh from the
// system costs a fault for every page.
#include <ferry/autograd/block_cache.h>
#include <ferry/backends/cpu/host.h>
#include <ferry/core/error.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

namespace ferry::cpu {
namespace {

using autograd::BlockCache;
using autograd::SizeClass;

constexpr std::size_t huge_page = 2 << 20;

MemoryBlock from_system(std::size_t capacity) {
  const bool huge = capacity >= huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : autograd::cache_line, capacity) != 0) return {};
  if (huge) madvise(memory, capacity / huge_page * huge_page, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), capacity};
}

/// Large blocks, for all threads. It grows to a quarter more than was ever in use at once.
class SharedCache {
 public:
  MemoryBlock take(SizeClass size) {
    const std::scoped_lock lock(mutex_);
    MemoryBlock block;
    // Shapes vary from batch to batch, so up to four times the size will do.
    for (int larger = 0; larger <= 2 * SizeClass::per_doubling && !block.address; ++larger) {
      if (auto* found = free_.pop(size.index + larger))
        block = {reinterpret_cast<std::byte*>(found), found->capacity};
    }
    if (!block.address) {
      // The new block will also serve for those just below its size, so they are the first to go.
      const std::size_t needed = in_use_ + size.capacity;
      free_.shrink_to(std::max(peak_, needed) / 4 * 5 - needed, size.index);
      block = from_system(size.capacity);
    }
    if (!block.address) {
      free_.shrink_to(0);
      block = from_system(size.capacity);
    }
    in_use_ += block.capacity;
    peak_ = std::max(peak_, in_use_);
    return block;
  }

  void give_back(MemoryBlock block) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= block.capacity;
    free_.push(block.address, SizeClass(block.capacity));
  }

 private:
  std::mutex mutex_;
  autograd::FreeLists<std::size_t{1} << 62U> free_;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

SharedCache& shared_cache() {
  static auto* const cache = new SharedCache;
  return *cache;
}

}  // namespace

MemoryBlock HostBackend::allocate(std::size_t bytes) {
  const SizeClass size(bytes);
  const MemoryBlock block =
      bytes > BlockCache::largest
          ? shared_cache().take(size)
          : MemoryBlock{static_cast<std::byte*>(BlockCache::take(size)), size.capacity};
  if (!block.address) fail<OutOfMemory>("cpu is out of memory: cannot allocate ", bytes, " bytes");
  return block;
}

void HostBackend::release(MemoryBlock block) noexcept {
  if (block.capacity > BlockCache::largest) {
    shared_cache().give_back(block);
  } else {
    BlockCache::give_back(block.address, SizeClass(block.capacity));
  }
}

void HostBackend::upload(const void* from, const Array& to) {
  std::memcpy(to.host_data<void>(), from, to.bytes());
}

void HostBackend::download(const Array& from, void* to) {
  std::memcpy(to, from.host_data<void>(), from.bytes());
}

}  // namespace ferry::cpu
