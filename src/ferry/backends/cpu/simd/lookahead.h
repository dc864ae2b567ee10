// A product keeps the arithmetic units busy and leaves the paths to memory idle, so it fetches what
// comes next meanwhile. That hides even the wait for data in a far core's cache.
#pragma once

#include <ferry/backends/cpu/parallel.h>

#include <cstddef>
#include <cstdint>

namespace ferry::cpu {

inline constexpr Index cache_line = 64;
inline constexpr std::size_t page = 4096;
/// Thinner products are limited by their own loads.
inline constexpr int fewest_rows_to_fetch = 3;

/// Equally long strips of memory.
struct Region {
  const std::byte* data;
  Index strips;
  Index lines_per_strip;
  Index stride;  ///< in bytes
  bool to_write;

  Index lines() const { return strips * lines_per_strip; }

  /// Asks for each cache line in turn, and calls `work` after each.
  template <class Work>
  void fetch_between(Work work) const {
    for (Index strip = 0; strip < strips; ++strip) {
      const std::byte* line = data + strip * stride;
      for (Index i = lines_per_strip; i > 0; --i, line += cache_line) {
        to_write ? __builtin_prefetch(line, 1) : __builtin_prefetch(line, 0, 2);
        work();
      }
    }
  }
};

/// A queue of regions, which tiles take equal helpings of. It drops what it has no room for.
class Lookahead {
 public:
  template <class T>
  void add_strips(const T* data, Index strips, Index length, Index stride, bool to_write = false) {
    if (count_ == capacity || strips == 0) return;
    constexpr Index size = sizeof(T);
    // A strip that starts within a line may end in one more, unless the next strip has that.
    const Index offset = reinterpret_cast<std::uintptr_t>(data) % cache_line;
    const Index lead = length == stride                  ? 0
                       : stride * size % cache_line == 0 ? offset
                                                         : cache_line - size;
    regions_[count_++] = {reinterpret_cast<const std::byte*>(data), strips,
                          ceil_div(lead + length * size, cache_line), stride * size, to_write};
  }

  template <class T>
  void add_run(const T* data, Index length, bool to_write) {
    constexpr Index strip = 4 * cache_line / sizeof(T);
    add_strips(data, ceil_div(length, strip), strip, strip, to_write);
  }

  /// Sizes the helpings, so that they last for nearly all of `tiles` that are `depth` deep.
  void spread_over(Index tiles, Index depth) {
    Index lines = 0;
    for (int i = next_; i < count_; ++i) lines += regions_[i].lines();
    for (int i = next_; i < count_; ++i) {
      const Index each = regions_[i].lines_per_strip;
      helpings_[i] = std::min(lines * 9 / 8 / tiles + each, depth) / each;
    }
  }

  Region take() {
    if (next_ == count_) return {};
    Region& rest = regions_[next_];
    Region helping = rest;
    helping.strips = std::min(rest.strips, helpings_[next_]);
    rest.data += helping.strips * rest.stride;
    rest.strips -= helping.strips;
    if (rest.strips == 0 && ++next_ == count_) next_ = count_ = 0;
    return helping;
  }

 private:
  static constexpr int capacity = 6;

  Region regions_[capacity];
  Index helpings_[capacity];  // in strips
  int next_ = 0, count_ = 0;
};

}  // namespace ferry::cpu
