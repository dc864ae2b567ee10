#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>

namespace ferry {

/// In order of promotion: an op on two dtypes computes in the later one.
enum class DType : std::uint8_t { boolean, int32, int64, float32, float64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::float32; }
constexpr bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }
constexpr DType promote(DType a, DType b) { return std::max(a, b); }

/// A C++ type that tensors hold.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, float> || std::same_as<T, double> ||
                  std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t>;

/// An enum that C++ converts to an integer, as ferry does too. An `enum class` is not one, so an
/// option in the wrong place, as in `full({2}, DType::int64)`, does not compile.
template <class T>
concept PlainEnum = std::is_enum_v<T> && std::is_convertible_v<T, std::int64_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, bool>           ? DType::boolean
                                  : std::same_as<T, std::int32_t> ? DType::int32
                                  : std::same_as<T, std::int64_t> ? DType::int64
                                  : std::same_as<T, float>        ? DType::float32
                                                                  : DType::float64;

/// Calls `f<T>()` with the C++ type of a floating-point dtype.
template <class F>
constexpr decltype(auto) with_floating(DType dtype, F&& f) {
  if (dtype == DType::float32) return f.template operator()<float>();
  return f.template operator()<double>();
}

/// The same for any dtype that has arithmetic, which is all but bool.
template <class F>
constexpr decltype(auto) with_number(DType dtype, F&& f) {
  if (is_floating(dtype)) return with_floating(dtype, f);
  if (dtype == DType::int64) return f.template operator()<std::int64_t>();
  return f.template operator()<std::int32_t>();
}

template <class F>
constexpr decltype(auto) with_element(DType dtype, F&& f) {
  if (dtype == DType::boolean) return f.template operator()<bool>();
  return with_number(dtype, f);
}

constexpr std::size_t size_of(DType dtype) {
  return dtype == DType::boolean ? 1 : dtype == DType::int32 || dtype == DType::float32 ? 4 : 8;
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr const char* names[] = {"bool", "int32", "int64", "float32", "float64"};
  return out << names[static_cast<int>(dtype)];
}

/// A plain number where a tensor could stand. Integers stay exact.
class Scalar {
 public:
  Scalar() = default;
  template <class T>
    requires std::is_arithmetic_v<T> || PlainEnum<T>
  constexpr Scalar(T value) {
    if constexpr (std::floating_point<T>) {
      real_ = value;
      dtype_ = DType::float32;
    } else {
      integer_ = static_cast<std::int64_t>(value);
      dtype_ = std::same_as<T, bool> ? DType::boolean : DType::int64;
    }
  }

  /// The dtype that a tensor made from this number alone would have.
  constexpr DType dtype() const { return dtype_; }

  template <class T>
  constexpr T as() const {
    return is_floating(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  union {
    double real_;
    std::int64_t integer_;
  };
  DType dtype_;
};

}  // namespace ferry
