#include <ferry/core/backend.h>
#include <ferry/core/device.h>

namespace ferry {

std::string Device::name() const { return backend_->name(); }
std::string Device::description() const { return backend_->description(); }
bool Device::is_host() const { return backend_->is_host(); }
std::uint64_t Device::transfers() const { return backend_->transfers; }
void Device::synchronize() const { backend_->synchronize(); }

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

}  // namespace ferry
