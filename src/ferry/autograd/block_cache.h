// Recycles small blocks of memory within a thread. An op on small tensors makes a few of them (its
// node, its value, the handles on both), and would spend much of its time in malloc.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

namespace ferry::autograd {

inline constexpr std::size_t cache_line = 64;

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
  struct Block {
    Block* next;
    std::size_t capacity;
  };

  std::size_t bytes() const { return bytes_; }

  void push(void* memory, SizeClass size) {
    heads_[size.index] = new (memory) Block{heads_[size.index], size.capacity};
    bytes_ += size.capacity;
  }

  /// Null if there is none.
  Block* pop(int size_class) {
    Block* block = heads_[size_class];
    if (block) {
      heads_[size_class] = block->next;
      bytes_ -= block->capacity;
    }
    return block;
  }

  /// Gives blocks back to the system, from the class `first` down and then from the largest down.
  void shrink_to(std::size_t limit, int first = 0) {
    for (int i = classes; i > 0; --i) {
      const int size_class = (first + i) % classes;
      while (bytes_ > limit && heads_[size_class]) std::free(pop(size_class));
    }
  }

 private:
  static constexpr int classes = SizeClass(Largest).index + 1;

  Block* heads_[classes]{};
  std::size_t bytes_ = 0;
};

/// Any thread may give back what another took. It has no destructor, so that blocks which outlive
/// their thread's other variables can still be given back.
class BlockCache {
 public:
  static constexpr std::size_t largest = 128 << 10;

  /// Aligned to a cache line, or null if memory has run out.
  static void* take(SizeClass size) {
    void* memory = mine().free_.pop(size.index);
    return memory ? memory : std::aligned_alloc(cache_line, size.capacity);
  }

  static void give_back(void* memory, SizeClass size) noexcept {
    BlockCache& cache = mine();
    if (cache.free_.bytes() + size.capacity <= cache.limit_) {
      cache.free_.push(memory, size);
    } else {
      cache.overflow(memory);
    }
  }

 private:
  // AddressSanitizer can only catch the use of memory that was really freed.
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t most_bytes = 0;
#else
  static constexpr std::size_t most_bytes = 16 << 20;
#endif

  static BlockCache& mine() {
    static constinit thread_local BlockCache cache;
    return cache;
  }

  [[gnu::noinline]] void overflow(void* memory) noexcept {
    std::free(memory);
    if (opened_) return;
    struct Closer {
      ~Closer() { mine().free_.shrink_to(mine().limit_ = 0); }
    };
    thread_local const Closer closer;
    limit_ = most_bytes;
    opened_ = true;
  }

  FreeLists<largest> free_;
  std::size_t limit_ = 0;  ///< 0 until the thread has arranged to empty it, and again once it has
  bool opened_ = false;
};

template <class T>
struct CachedAllocator {
  using value_type = T;

  CachedAllocator() = default;
  template <class Other>
  CachedAllocator(CachedAllocator<Other> /*other*/) {}

  T* allocate(std::size_t count) {
    static_assert(alignof(T) <= cache_line);
    if (count > BlockCache::largest / sizeof(T)) return std::allocator<T>().allocate(count);
    void* memory = BlockCache::take(SizeClass(count * sizeof(T)));
    if (!memory) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t count) noexcept {
    if (count > BlockCache::largest / sizeof(T)) {
      std::allocator<T>().deallocate(memory, count);
    } else {
      BlockCache::give_back(memory, SizeClass(count * sizeof(T)));
    }
  }

  friend bool operator==(CachedAllocator, CachedAllocator) = default;
};

/// As std::make_shared, from the cache.
template <class T, class... Arguments>
std::shared_ptr<T> make_cached(Arguments&&... arguments) {
  return std::allocate_shared<T>(CachedAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace ferry::autograd
