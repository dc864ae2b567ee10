#pragma once

#include <ferry/core/array.h>

#include <array>
#include <mutex>
#include <vector>

namespace ferry {

/// The rearranged copies of one weight that a back end has made, such as packed panels. They last
/// until the weight changes. Threads that share a model share them.
class LayoutCache {
 public:
  /// The back end's own description of a view and its layout.
  using Key = std::array<Index, 5>;

  template <class Make>
  std::shared_ptr<Storage> find_or_make(const Key& key, Make make) {
    const std::scoped_lock lock(mutex_);
    for (const auto& entry : entries_) {
      if (entry.key == key) return entry.layout;
    }
    if (entries_.size() == capacity) entries_.erase(entries_.begin());
    entries_.push_back({key, make()});
    return entries_.back().layout;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  // Enough for a few slices of one weight, each plain and transposed.
  static constexpr std::size_t capacity = 8;

  struct Entry {
    Key key;
    std::shared_ptr<Storage> layout;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace ferry
