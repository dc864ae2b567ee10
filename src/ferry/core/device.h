#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

class Backend;

/// Where a tensor lives and its ops run. The factories are defined in backends/devices.cpp.
class Device {
 public:
  Device() : Device(cpu()) {}
  explicit Device(Backend& backend) : backend_(&backend) {}

  static Device cpu();
  /// A slow second device that every machine has, for testing code that moves between devices.
  static Device sim();
  /// Throws, saying why, when that GPU cannot be used.
  static Device cuda(int index = 0);
  /// The first GPU if it passes `check_device`, or else the CPU. Never `sim`.
  static Device best();
  /// From "auto", "cpu", "sim", "cuda" or "cuda:N".
  static Device parse(std::string_view name);
  /// The CPU, `sim`, and every GPU that can be used.
  static std::vector<Device> all();

  std::string name() const;
  std::string description() const;
  bool is_host() const;
  /// How many copies have gone between this device and the host, in either direction.
  std::uint64_t transfers() const;
  /// Those that went to the host. Each makes the host wait for the device.
  std::uint64_t downloads() const;
  /// Lets a GPU round the inputs of float32 products to 10 bits of mantissa, which is several times
  /// faster and errs by about 1e-3. Off at first. Other devices ignore it.
  void allow_tf32(bool allowed = true) const;
  /// Returns when all work given to the device is done.
  void synchronize() const;

  Backend& backend() const { return *backend_; }
  friend bool operator==(Device, Device) = default;

 private:
  Backend* backend_;
};

std::ostream& operator<<(std::ostream& out, Device device);

/// The most threads that one CPU op uses; at first, the cores that the process may run on.
/// Results do not depend on it.
int threads();
void set_threads(int count);

}  // namespace ferry
