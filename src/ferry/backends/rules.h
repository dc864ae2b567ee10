// What all back ends must agree on besides the formulas: random numbers, order and reductions.
#pragma once

#include <ferry/core/backend.h>
#include <ferry/core/formulas.h>

#include <limits>

namespace ferry {

// A bijection with good avalanche (Wellons's constants), in 32 bits so that it vectorizes anywhere.
FERRY_PORTABLE std::uint32_t mix_bits(std::uint32_t bits) {
  bits = (bits ^ (bits >> 16U)) * 0x21f0aaadU;
  bits = (bits ^ (bits >> 15U)) * 0x735a2d97U;
  return bits ^ (bits >> 15U);
}

/// Element `index` of the draw `key`, strictly between 0 and 1. The float64 value refines the
/// float32 one, so a model drops the same units in both.
template <class T>
FERRY_PORTABLE T uniform_at(std::uint64_t key, Index index) {
  const auto low = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
  const std::uint32_t inner = mix_bits(low(index) + low(key));
  const std::uint32_t bits = mix_bits(inner ^ (low(key >> 32U) + low(index >> 32)));
  if constexpr (std::is_same_v<T, float>) {
    return (static_cast<float>(static_cast<std::int32_t>(bits >> 9U)) + 0.5F) * 0x1p-23F;
  } else {
    return (bits + ((mix_bits(bits + inner) >> 12U) + 0.5) * 0x1p-20) * 0x1p-32;
  }
}

/// The order of `top_k`, in which NaN is the largest value.
template <class T>
FERRY_PORTABLE bool outranks(T a, T b) {
  return a > b || (a != a && b == b);  // NOLINT(misc-redundant-expression)
}

template <Reduction Kind>
struct Reducer {
  static constexpr bool adds = Kind == Reduction::sum || Kind == Reduction::sum_of_squares;
  /// How partial results are reduced further.
  static constexpr Reduction of_partials = adds ? Reduction::sum : Kind;

  /// The result for no elements.
  template <class T>
  static constexpr T start() {
    using Limits = std::numeric_limits<T>;
    if (adds) return 0;
    if (Kind == Reduction::min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }

  FERRY_FORMULA next(V total, V x) {
    if constexpr (adds) {
      return total + (Kind == Reduction::sum ? x : x * x);
    } else {
      return formula::Extreme<Kind == Reduction::max>::of(total, x);
    }
  }
};

/// Calls `f<T, Kind>()`.
template <class F>
void with_reduction(DType dtype, Reduction kind, F f) {
  with_number(dtype, [&]<class T>() {
    using enum Reduction;
    switch (kind) {
      case sum:
        return f.template operator()<T, sum>();
      case sum_of_squares:
        return f.template operator()<T, sum_of_squares>();
      case max:
        return f.template operator()<T, max>();
      case min:
        return f.template operator()<T, min>();
    }
  });
}

/// The ids of a gather or a scatter: [outer, count, inner] with any strides.
struct IdGrid {
  IdGrid(const Array& ids, const Index* data)
      : data(data),
        count(ids.size(1)),
        inner(ids.size(2)),
        strides{ids.stride(0), ids.stride(1), ids.stride(2)} {}

  FERRY_PORTABLE Index at(Index o, Index j, Index i) const {
    return data[o * strides[0] + j * strides[1] + i * strides[2]];
  }

  const Index* data;
  Index count, inner;
  Index strides[3];
};

}  // namespace ferry
