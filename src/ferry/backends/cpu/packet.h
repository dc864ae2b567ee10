// Eigen's SIMD packets with operators, so that the formulas apply to them. All vector code is
// written on this type, once for every instruction set that Eigen knows.
#pragma once

// Eigen's fast square root is an approximation.
#define EIGEN_FAST_MATH 0

#include <ferry/core/formulas.h>
#include <ferry/core/shape.h>

#include <Eigen/Core>
#include <cstring>
#include <unsupported/Eigen/SpecialFunctions>

namespace ferry::cpu {

namespace simd = Eigen::internal;

template <class T>
struct Packet {
  using Raw = typename simd::packet_traits<T>::type;
  static constexpr int lanes = simd::packet_traits<T>::size;
  static constexpr bool is_float = std::is_same_v<T, float>;

  /// All bits set in the lanes where a comparison holds.
  struct Mask {
    Raw raw;
  };

  Packet() = default;
  Packet(Raw raw) : raw(raw) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Packet(Number value) : raw(simd::pset1<Raw>(static_cast<T>(value))) {}

  friend Packet operator+(Packet a, Packet b) { return simd::padd(a.raw, b.raw); }
  friend Packet operator-(Packet a, Packet b) { return simd::psub(a.raw, b.raw); }
  friend Packet operator*(Packet a, Packet b) { return simd::pmul(a.raw, b.raw); }
  friend Packet operator/(Packet a, Packet b) { return simd::pdiv(a.raw, b.raw); }
  friend Packet operator-(Packet a) { return a * -1; }
  friend Packet multiply_add(Packet a, Packet b, Packet c) {
    return simd::pmadd(a.raw, b.raw, c.raw);
  }

  friend Mask operator==(Packet a, Packet b) { return {simd::pcmp_eq(a.raw, b.raw)}; }
  friend Mask operator<(Packet a, Packet b) { return {simd::pcmp_lt(a.raw, b.raw)}; }
  friend Mask operator<=(Packet a, Packet b) { return {simd::pcmp_le(a.raw, b.raw)}; }
  friend Packet select(Mask condition, Packet yes, Packet no) {
    return simd::pselect(condition.raw, yes.raw, no.raw);
  }
  /// Quicker than the formula, but not to be trusted with NaN.
  friend Packet larger(Packet a, Packet b) { return simd::pmax(a.raw, b.raw); }

  friend Packet abs(Packet x) { return simd::pabs(x.raw); }
  friend Packet floor(Packet x) { return simd::pfloor(x.raw); }
  friend Packet sqrt(Packet x) { return simd::psqrt(x.raw); }

  // float64 is for checking gradients, so it gets the C library's accuracy.
#define FERRY_PACKET_FUNCTION(name, vectorized)                            \
  [[gnu::always_inline]] friend Packet name(Packet x) {                    \
    if constexpr (is_float) {                                              \
      return simd::vectorized(x.raw);                                      \
    } else {                                                               \
      return each_lane(x, x, [](T value, T) { return std::name(value); }); \
    }                                                                      \
  }
  FERRY_PACKET_FUNCTION(exp, pexp_float)
  FERRY_PACKET_FUNCTION(log, plog)
  FERRY_PACKET_FUNCTION(log1p, plog1p)
  FERRY_PACKET_FUNCTION(sin, psin)
  FERRY_PACKET_FUNCTION(cos, pcos)
  FERRY_PACKET_FUNCTION(tanh, generic_fast_tanh_float)
  FERRY_PACKET_FUNCTION(erf, generic_fast_erf_float)
#undef FERRY_PACKET_FUNCTION

  // Eigen's loses the sign of odd powers of -inf and -0.
  friend Packet pow(Packet a, Packet b) {
    return each_lane(a, b, [](T base, T exponent) { return std::pow(base, exponent); });
  }

  std::array<T, lanes> to_array() const {
    std::array<T, lanes> values;
    simd::pstoreu(values.data(), raw);
    return values;
  }

  Raw raw;

 private:
  template <class F>
  static Packet each_lane(Packet a, Packet b, F f) {
    auto left = a.to_array();
    const auto right = b.to_array();
    for (int lane = 0; lane < lanes; ++lane) left[lane] = f(left[lane], right[lane]);
    return simd::ploadu<Raw>(left.data());
  }
};

/// Integers go one at a time, in loops that the compiler vectorizes.
template <class T>
using Value = std::conditional_t<std::is_floating_point_v<T>, Packet<T>, T>;

template <class T>
inline constexpr int lanes = sizeof(Value<T>) / sizeof(T);

/// The width of a load or store is either this, or an int for fewer lanes.
struct Whole {};

template <class T>
[[gnu::always_inline]] inline Value<T> load(const T* from, Whole /*width*/ = {}) {
  if constexpr (lanes<T> == 1) {
    return *from;
  } else {
    return simd::ploadu<typename Packet<T>::Raw>(from);
  }
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Value<T> value, Whole /*width*/ = {}) {
  if constexpr (lanes<T> == 1) {
    *to = value;
  } else {
    simd::pstoreu(to, value.raw);
  }
}

template <class T>
concept HasMaskedMoves =
    lanes<T> > 1 && simd::unpacket_traits<typename Packet<T>::Raw>::masked_load_available != 0;

/// The other lanes are zero.
template <class T>
[[gnu::always_inline]] inline Value<T> load(const T* from, int width) {
  if constexpr (HasMaskedMoves<T>) {
    return simd::ploadu<typename Packet<T>::Raw>(from, (1U << width) - 1);
  } else {
    T padded[lanes<T>]{};
    std::memcpy(padded, from, width * sizeof(T));
    return load(padded);
  }
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Value<T> value, int width) {
  if constexpr (HasMaskedMoves<T>) {
    simd::pstoreu(to, value.raw, (1U << width) - 1);
  } else {
    std::memcpy(to, &value, width * sizeof(T));
  }
}

/// The other lanes are `filling`.
template <class T, class Width>
[[gnu::always_inline]] inline Value<T> load_or(const T* from, Width width, T filling) {
  if constexpr (std::is_same_v<Width, Whole> || lanes<T> == 1) {
    return load(from);
  } else {
    const Packet<T> lane_numbers = simd::plset<typename Packet<T>::Raw>(0);
    return select(lane_numbers < width, load(from, width), filling);
  }
}

/// Calls `body(offset, width)` for each packet of a run of elements. The last one may be narrow,
/// and goes through the same arithmetic, so a value never depends on its position.
template <class T, class Body>
[[gnu::always_inline]] inline void for_packets(Index count, Body body) {
  Index offset = 0;
  for (; offset + lanes<T> <= count; offset += lanes<T>) body(offset, Whole{});
  if (lanes<T> > 1 && offset < count) body(offset, static_cast<int>(count - offset));
}

}  // namespace ferry::cpu
