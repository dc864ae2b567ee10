#pragma once

#include <ferry/core/array.h>

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

namespace ferry {

/// What has been made from one weight: a back end's rearranged copies, such as packed panels, and
/// its product with a table. They last until the weight changes. Threads that share a model share
/// them.
class LayoutCache {
 public:
  /// The back end's own description of a view and its layout.
  using Key = std::array<Index, 5>;

  /// `make` gives a shared_ptr, to the same type for the same key. What has room here stays until
  /// the weight changes, so finding it takes no lock, and the pointer to it owns nothing.
  template <class Make>
  auto find_or_make(const Key& key, Make make) {
    using Pointer = decltype(make());
    const auto find = [&] {
      for (const Entry& entry : std::span(entries_).first(count_)) {
        if (entry.key == key)
          return Pointer(Pointer(), static_cast<Pointer::element_type*>(entry.layout.get()));
      }
      return Pointer();
    };
    if (Pointer found = find()) return found;
    if (count_ == entries_.size()) return make();
    const std::scoped_lock lock(mutex_);
    if (Pointer found = find()) return found;
    Pointer made = make();
    if (count_ < entries_.size()) {
      entries_[count_] = {key, made};
      ++count_;
    }
    return made;
  }

  /// The stamps and sizes of all else that went into a product with this weight.
  using ProductKey = std::array<Index, 6>;

  /// There is room for one product, which is made once it has been missed many times in a row.
  /// Until then, the result is undefined.
  template <class Make>
  Array find_product(const ProductKey& key, Make make) {
    std::unique_lock lock(mutex_);
    misses_ = std::exchange(last_asked_, key) == key ? misses_ + 1 : 0;
    if (product_.defined() && product_key_ == key) return product_;
    if (misses_ < misses_to_make) return {};
    lock.unlock();  // making it needs the weight's layouts
    Array made = make();
    lock.lock();
    product_key_ = key;
    return product_ = std::move(made);
  }

  /// A number that no other value of any weight has.
  Index stamp() {
    static std::atomic<Index> issued = 0;
    if (Index none = 0; stamp_ == none) stamp_.compare_exchange_strong(none, ++issued);
    return stamp_;
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    while (count_ > 0) entries_[--count_] = {};
    product_ = {};
    misses_ = 0;
    stamp_ = 0;
  }

 private:
  static constexpr Index misses_to_make = 32;

  struct Entry {
    Key key;
    std::shared_ptr<void> layout;
  };

  std::mutex mutex_;
  /// Enough for a few slices of one weight, each plain and transposed. One may refer to those
  /// before it.
  std::array<Entry, 8> entries_{};
  std::atomic<std::size_t> count_ = 0;
  ProductKey product_key_{}, last_asked_{};
  Index misses_ = 0;
  Array product_;
  std::atomic<Index> stamp_ = 0;
};

}  // namespace ferry
