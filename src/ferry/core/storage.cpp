#include <ferry/core/backend.h>
#include <ferry/core/layout_cache.h>
#include <ferry/core/storage.h>

namespace ferry {

Storage::Storage(Device device, std::size_t bytes)
    : device_(device),
      on_host_(device.backend().is_host()),
      block_(bytes > 0 ? device.backend().allocate(bytes) : MemoryBlock{}) {}

Storage::~Storage() {
  if (block_.address) device_.backend().release(block_);
}

void Storage::mark_changed() {
  ++version_;
  id_range.reset();
  if (layouts_) layouts_->clear();
}

void Storage::keep_layouts() {
  if (!layouts_) layouts_ = std::make_unique<LayoutCache>();
}

}  // namespace ferry
