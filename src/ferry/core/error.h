#pragma once

#include <ostream>
#include <stdexcept>
#include <string>

namespace ferry {

/// Every failure that ferry reports. The message names the call and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device could not supply memory. Everything that existed before the call is intact.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// This machine or this build has no such device, as opposed to one that is there and fails.
class DeviceAbsent : public Error {
 public:
  using Error::Error;
};

/// What `print` writes. A stream is much code to set up, which every message would otherwise
/// repeat.
std::string printed_by(void (*print)(std::ostream&, const void*), const void* argument);

/// Its arguments, printed one after another.
template <class... Parts>
std::string text_of(const Parts&... parts) {
  const auto print = [&](std::ostream& out) { (out << ... << parts); };
  return printed_by(
      [](std::ostream& out, const void* erased) { (*static_cast<decltype(&print)>(erased))(out); },
      &print);
}

template <class E = Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw E(text_of(parts...));
}

}  // namespace ferry
