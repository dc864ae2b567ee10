#pragma once

#include <ostream>
#include <stdexcept>
#include <string>
#include <type_traits>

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

namespace detail {

/// Small parts of a message go by value, so that the code that checks can keep them in registers,
/// and literals of all lengths are one type.
template <class T, class Value = std::decay_t<const T&>>
using Part =
    std::conditional_t<std::is_trivially_copyable_v<Value> && sizeof(Value) <= 16, Value, const T&>;

template <class... Parts>
[[gnu::noinline]] std::string joined(Parts... parts) {
  const auto print = [&](std::ostream& out) { (out << ... << parts); };
  return printed_by(
      [](std::ostream& out, const void* erased) { (*static_cast<decltype(&print)>(erased))(out); },
      &print);
}

template <class E, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_joined(Parts... parts) {
  throw E(joined<Parts...>(parts...));
}

}  // namespace detail

/// Its arguments, printed one after another.
template <class... Parts>
[[gnu::always_inline]] inline std::string text_of(const Parts&... parts) {
  return detail::joined<detail::Part<Parts>...>(parts...);
}

template <class E = Error, class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Parts&... parts) {
  detail::throw_joined<E, detail::Part<Parts>...>(parts...);
}

}  // namespace ferry
