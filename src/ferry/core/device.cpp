#include <ferry/core/backend.h>
#include <ferry/core/device.h>

namespace ferry {

std::string Device::name() const { return backend_->name(); }
std::string Device::description() const { return backend_->description(); }
bool Device::is_host() const { return backend_->is_host(); }
std::uint64_t Device::transfers() const { return backend_->uploads + backend_->downloads; }
std::uint64_t Device::downloads() const { return backend_->downloads; }
void Device::allow_tf32(bool allowed) const { backend_->allows_tf32 = allowed; }
void Device::synchronize() const { backend_->synchronize(); }

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace ferry
