#pragma once

#include <ferry/core/device.h>
#include <ferry/core/shape.h>

#include <cstddef>
#include <memory>
#include <optional>

namespace ferry {

class LayoutCache;

/// Memory as a back end hands it out. Only that back end may look behind the address.
struct MemoryBlock {
  std::byte* address = nullptr;
  std::size_t capacity = 0;
};

/// Bounds that hold for every element of an integer array.
struct IdRange {
  Index lowest;
  Index highest;
  /// A bound on the negative ones, which tells whether they are all one "ignore" mark such as -100.
  Index highest_negative = -1;
};

/// One allocation, shared by all the arrays that view it.
class Storage {
 public:
  Storage(Device device, std::size_t bytes);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  bool is_on_host() const { return on_host_; }
  std::byte* address() const { return block_.address; }
  /// In bytes, which may be more than were asked for.
  std::size_t capacity() const { return block_.capacity; }

  /// Goes up with every write to memory that others may have read.
  std::uint64_t version() const { return version_; }
  void mark_changed();

  /// Declares the contents read far more often than written, so that a back end keeps the forms
  /// that it derives from them.
  void keep_layouts();
  LayoutCache* layouts() const { return layouts_.get(); }

  /// Known for ids that came from the host, so that checking them needs no wait for the device.
  std::optional<IdRange> id_range;

 private:
  Device device_;
  bool on_host_;
  MemoryBlock block_;
  std::uint64_t version_ = 0;
  std::unique_ptr<LayoutCache> layouts_;
};

}  // namespace ferry
