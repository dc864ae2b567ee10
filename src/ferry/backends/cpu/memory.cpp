// A caching allocator. Training asks for the same sizes step after step, and memory fresh from the
// system costs a fault for every page.
#include <ferry/backends/cpu/backend.h>
#include <ferry/core/error.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <mutex>

namespace ferry::cpu {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = 2 << 20;
constexpr std::size_t largest_small = 128 << 10;
constexpr std::size_t most_cached_per_thread = 16 << 20;

/// Sizes come in classes, four to each doubling, and in whole cache lines.
struct SizeClass {
  static constexpr int per_doubling = 4;

  explicit constexpr SizeClass(std::size_t bytes) {
    const std::size_t lines_before = (bytes - 1) / cache_line;
    const int shift = std::max(static_cast<int>(std::bit_width(lines_before)) - 3, 0);
    index = shift * per_doubling + static_cast<int>(lines_before >> shift);
    capacity = ((lines_before >> shift) + 1) * cache_line << shift;
  }

  int index;
  std::size_t capacity;
};

/// Free blocks by size class, linked through their own memory. The last one in, still warm in the
/// cache, is the first out.
template <std::size_t Largest>
class FreeLists {
 public:
  static constexpr int classes = SizeClass(Largest).index + 1;

  std::size_t bytes() const { return bytes_; }

  void push(Block block) {
    Link*& head = heads_[SizeClass(block.capacity).index];
    head = new (block.address) Link{head, block.capacity};
    bytes_ += block.capacity;
  }

  Block pop(int size_class) {
    Link* link = heads_[size_class];
    if (!link) return {};
    heads_[size_class] = link->next;
    bytes_ -= link->capacity;
    return {reinterpret_cast<std::byte*>(link), link->capacity};
  }

  /// Gives blocks back to the system, smallest first.
  void shrink_to(std::size_t limit) {
    for (int size_class = 0; size_class < classes; ++size_class) {
      while (bytes_ > limit && heads_[size_class]) std::free(pop(size_class).address);
    }
  }

 private:
  struct Link {
    Link* next;
    std::size_t capacity;
  };

  Link* heads_[classes]{};
  std::size_t bytes_ = 0;
};

Block from_system(std::size_t capacity) {
  const bool huge = capacity >= huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : cache_line, capacity) != 0) return {};
  if (huge) madvise(memory, capacity / huge_page * huge_page, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), capacity};
}

/// Large blocks, for all threads. It grows to about twice the most that was ever in use at once.
class SharedCache {
 public:
  Block take(SizeClass size) {
    const std::scoped_lock lock(mutex_);
    Block block;
    // Shapes vary from batch to batch, so up to twice the size will do.
    for (int larger = 0; larger <= SizeClass::per_doubling && !block.address; ++larger) {
      block = free_.pop(size.index + larger);
    }
    if (!block.address) {
      free_.shrink_to(2 * std::max(peak_, in_use_ + size.capacity) - in_use_ - size.capacity);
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

  void give_back(Block block) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= block.capacity;
    free_.push(block);
  }

 private:
  std::mutex mutex_;
  FreeLists<std::size_t{1} << 62U> free_;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

/// Small blocks, with no lock. It has no destructor, so that tensors which outlive their thread's
/// other variables can still be released.
struct ThreadCache {
  FreeLists<largest_small> free;
  std::size_t limit = 0;  ///< 0 until the thread has arranged to empty it, and again once it has
  bool opened = false;

  void open() {
    struct Closer {
      ThreadCache& cache;
      ~Closer() { cache.free.shrink_to(cache.limit = 0); }
    };
    thread_local const Closer closer{*this};
    limit = most_cached_per_thread;
    opened = true;
  }
};

constinit thread_local ThreadCache thread_cache;

SharedCache& shared_cache() {
  static auto* const cache = new SharedCache;
  return *cache;
}

}  // namespace

Block CpuBackend::allocate(std::size_t bytes) {
  const SizeClass size(bytes);
  const bool small = bytes <= largest_small;
  Block block = small ? thread_cache.free.pop(size.index) : shared_cache().take(size);
  if (small && !block.address) block = from_system(size.capacity);
  if (!block.address) fail<OutOfMemory>("cpu is out of memory: cannot allocate ", bytes, " bytes");
  return block;
}

void CpuBackend::release(Block block) noexcept {
  if (block.capacity > largest_small) {
    shared_cache().give_back(block);
    return;
  }
  if (!thread_cache.opened) thread_cache.open();
  if (thread_cache.free.bytes() + block.capacity <= thread_cache.limit) {
    thread_cache.free.push(block);
  } else {
    std::free(block.address);
  }
}

}  // namespace ferry::cpu
