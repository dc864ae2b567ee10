// The part of kernels.h that crosses between devices.
#include <ferry/core/kernels.h>

#include <algorithm>
#include <limits>

namespace ferry::kernel {
namespace {

template <class T>
IdRange range_of(const void* data, Index count) {
  using Limits = std::numeric_limits<Index>;
  IdRange range{Limits::max(), Limits::min(), Limits::min()};
  for (const Index id : std::span(static_cast<const T*>(data), count)) {
    range.lowest = std::min(range.lowest, id);
    range.highest = std::max(range.highest, id);
    if (id < 0) range.highest_negative = std::max(range.highest_negative, id);
  }
  return range;
}

}  // namespace

Array upload(const void* data, const Shape& shape, DType dtype, Device device) {
  Array array = Array::empty(shape, dtype, device);
  if (array.count() == 0) return array;
  device.backend().upload(data, array);
  if (device.is_host()) return array;
  ++device.backend().uploads;
  if (is_integer(dtype)) {
    array.storage().id_range = dtype == DType::int32 ? range_of<std::int32_t>(data, array.count())
                                                     : range_of<std::int64_t>(data, array.count());
  }
  return array;
}

void download(const Array& array, void* data) {
  if (array.count() == 0) return;
  Backend& backend = array.device().backend();
  backend.download(contiguous(array), data);
  if (!backend.is_host()) ++backend.downloads;
}

Array transfer(const Array& array, Device device) {
  if (array.device() == device) return array;
  if (array.device().is_host()) {
    return upload(contiguous(array).host_data<void>(), array.shape(), array.dtype(), device);
  }
  const Array on_host = Array::empty(array.shape(), array.dtype(), Device::cpu());
  download(array, on_host.host_data<void>());
  return transfer(on_host, device);
}

}  // namespace ferry::kernel
