// Eigen's SIMD packets with operators, so that the formulas apply to them. All vector code is
// written on this type, once for every instruction set that Eigen knows.
#pragma once

// Eigen's fast square root is an approximation.
#define EIGEN_FAST_MATH 0

#include <ferry/core/formulas.h>
#include <ferry/core/shape.h>

#include <Eigen/Core>
#include <bit>
#include <cstring>

namespace ferry::cpu {

namespace simd = Eigen::internal;

/// Eigen's packets of reals are the compiler's vector types. For integers it has few, so they are
/// declared here, at the same width.
template <class T>
struct RawPacket {
  using Type [[gnu::vector_size(sizeof(simd::packet_traits<float>::type))]] = T;
};
template <std::floating_point T>
struct RawPacket<T> {
  using Type = typename simd::packet_traits<T>::type;
};

template <class T>
inline constexpr int lanes = sizeof(typename RawPacket<T>::Type) / sizeof(T);

template <class T>
struct Packet {
  using Raw = typename RawPacket<T>::Type;
  using Lanes = std::array<T, lanes<T>>;
  static constexpr bool is_float = std::is_same_v<T, float>;

  /// All bits set in the lanes where a comparison holds.
  struct Mask {
    decltype(Raw{} < Raw{}) raw;
  };

  Packet() = default;
  Packet(Raw raw) : raw(raw) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Packet(Number value) : raw(static_cast<T>(value) - Raw{}) {}

  friend Packet operator+(Packet a, Packet b) { return a.raw + b.raw; }
  friend Packet operator-(Packet a, Packet b) { return a.raw - b.raw; }
  friend Packet operator*(Packet a, Packet b) { return a.raw * b.raw; }
  friend Packet operator/(Packet a, Packet b) {
    if constexpr (std::same_as<T, std::int64_t>) {
      // No CPU divides packets of integers, but float64 is exact for those within 2^51 of 0. Adding
      // `shift` converts them, which few CPUs could do for a packet either.
      using Reals = typename RawPacket<double>::Type;
      using Bits = typename RawPacket<std::uint64_t>::Type;
      constexpr double shift = 0x1.8p52;
      constexpr auto shift_bits = std::bit_cast<std::uint64_t>(shift);
      const Bits top = std::bit_cast<Bits>(a) + shift_bits;
      const Bits bottom = std::bit_cast<Bits>(b) + shift_bits;
      const Bits other_exponents = ((top ^ shift_bits) | (bottom ^ shift_bits)) >> 52U;
      if (!simd::predux_any(std::bit_cast<typename RawPacket<float>::Type>(other_exponents != 0))) {
        const Reals exact =
            (std::bit_cast<Reals>(top) - shift) / (std::bit_cast<Reals>(bottom) - shift);
        const Reals size = simd::pfloor(simd::pabs(exact));
        return std::bit_cast<Raw>(std::bit_cast<Bits>((exact < 0 ? -size : size) + shift) -
                                  shift_bits);
      }
    }
    return a.raw / b.raw;
  }
  friend Packet operator-(Packet a) { return -a.raw; }
  friend Packet multiply_add(Packet a, Packet b, Packet c) {
    return simd::pmadd(a.raw, b.raw, c.raw);
  }

  friend Mask operator==(Packet a, Packet b) { return {a.raw == b.raw}; }
  friend Mask operator<(Packet a, Packet b) { return {a.raw < b.raw}; }
  friend Mask operator<=(Packet a, Packet b) { return {a.raw <= b.raw}; }
  friend Packet select(Mask condition, Packet yes, Packet no) {
    return condition.raw ? yes.raw : no.raw;
  }
  friend Packet larger(Packet a, Packet b) {
    if constexpr (std::floating_point<T>) return simd::pmax(a.raw, b.raw);
    return select(a < b, b, a);
  }
  friend Packet smaller(Packet a, Packet b) {
    if constexpr (std::floating_point<T>) return simd::pmin(a.raw, b.raw);
    return select(b < a, b, a);
  }

  friend Packet abs(Packet x) {
    if constexpr (std::floating_point<T>) {
      return simd::pabs(x.raw);
    } else {
      return select(x < 0, -x, x);
    }
  }
  friend Packet floor(Packet x) { return simd::pfloor(x.raw); }
  friend Packet sqrt(Packet x) { return simd::psqrt(x.raw); }

  Lanes to_array() const { return std::bit_cast<Lanes>(raw); }

  Raw raw;
};

/// The width of a load or store is either this, or an int for fewer lanes.
struct Whole {};

template <class T>
[[gnu::always_inline]] inline Packet<T> load(const T* from, Whole /*width*/ = {}) {
  typename Packet<T>::Raw raw;
  std::memcpy(&raw, from, sizeof raw);
  return raw;
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, std::type_identity_t<Packet<T>> value,
                                         Whole /*width*/ = {}) {
  std::memcpy(to, &value.raw, sizeof value.raw);
}

template <class T>
concept HasMaskedMoves = std::floating_point<T> &&
                         simd::unpacket_traits<typename Packet<T>::Raw>::masked_load_available != 0;

// Without masked moves. They are calls, since each would be inlined in hundreds of places.
template <class T>
[[gnu::noinline]] Packet<T> load_lanes(const T* from, int width) {
  T padded[lanes<T>]{};
  std::memcpy(padded, from, width * sizeof(T));
  return load(padded);
}
template <class T>
[[gnu::noinline]] void store_lanes(T* to, Packet<T> value, int width) {
  std::memcpy(to, value.to_array().data(), width * sizeof(T));
}

/// The other lanes are zero.
template <class T>
[[gnu::always_inline]] inline Packet<T> load(const T* from, int width) {
  if constexpr (HasMaskedMoves<T>) {
    return simd::ploadu<typename Packet<T>::Raw>(from, (1U << width) - 1);
  } else {
    return load_lanes(from, width);
  }
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, std::type_identity_t<Packet<T>> value, int width) {
  if constexpr (HasMaskedMoves<T>) {
    simd::pstoreu(to, value.raw, (1U << width) - 1);
  } else {
    store_lanes(to, value, width);
  }
}

/// The other lanes are `filling`.
template <class T, class Width>
[[gnu::always_inline]] inline Packet<T> load_or(const T* from, Width width, T filling) {
  if constexpr (std::is_same_v<Width, Whole>) {
    return load(from);
  } else {
    static constexpr auto lane_numbers = [] {
      typename Packet<T>::Lanes numbers{};
      for (int lane = 0; lane < lanes<T>; ++lane) numbers[lane] = static_cast<T>(lane);
      return numbers;
    }();
    return select(load(lane_numbers.data()) < width, load(from, width), filling);
  }
}

/// Calls `body(offset, width)` for each packet of a run of elements. The last one may be narrow,
/// and goes through the same arithmetic, so a value never depends on its position.
template <class T, class Body>
[[gnu::always_inline]] inline void for_packets(Index count, Body body) {
  Index offset = 0;
  for (; offset + lanes<T> <= count; offset += lanes<T>) body(offset, Whole{});
  if (offset < count) body(offset, static_cast<int>(count - offset));
}

/// A single long run comes from the third-level cache a tenth faster if it is asked for this early.
inline void fetch_beyond(const void* place) {
  __builtin_prefetch(static_cast<const std::byte*>(place) + 1280);
}

/// Copies `lines` lines of `count` elements, filling each one's last packet up with zeros.
template <class T>
[[gnu::flatten]] void copy_lines(const T* from, Index from_stride, Index lines, Index count, T* to,
                                 Index to_stride) {
  // Lines are too short and too far apart for the hardware to fetch ahead.
  constexpr Index ahead = 8;
  for (Index line = 0; line < lines; ++line, from += from_stride, to += to_stride) {
    const T* later = line + ahead < lines ? from + ahead * from_stride : from;
    for_packets<T>(count, [=](Index at, auto width) {
      __builtin_prefetch(later + at);
      store(to + at, load(from + at, width));
    });
  }
}

/// Transposes `lines` (at most a packet's worth) of `count` elements into `count` lines. Of each,
/// `width` elements are written; any beyond `lines` are zeros.
template <class T, class Width>
[[gnu::flatten]] void transpose_strip(const T* from, Index from_stride, Index lines, Index count,
                                      T* to, Index to_stride, Width width) {
  for_packets<T>(count, [&](Index at, auto length) {
    simd::PacketBlock<typename Packet<T>::Raw, lanes<T>> square;
    for (int i = 0; i < lanes<T>; ++i) {
      square.packet[i] = (i < lines ? load(from + i * from_stride + at, length) : Packet<T>(0)).raw;
    }
    simd::ptranspose(square);
    for (int i = 0; i < lanes<T>; ++i) {
      if (at + i < count) store(to + (at + i) * to_stride, square.packet[i], width);
    }
  });
}

}  // namespace ferry::cpu
