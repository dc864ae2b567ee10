// exp, log and pow on packets. Eigen's take twice as long (pow: eight times), and gates, softmax
// and sampling are made of them. These are within 2 ulp in float32, and read denormal numbers as
// zero.
#pragma once

#include <ferry/backends/cpu/simd/packet.h>

#include <limits>
#include <unsupported/Eigen/SpecialFunctions>

namespace ferry::cpu {
namespace series {

template <class T>
struct Format {
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Bits = typename RawPacket<Word>::Type;

  static constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  /// From here on, a number's mantissa counts in whole steps.
  static constexpr T whole = Word{1} << mantissa_bits;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  static Bits bits(Packet<T> x) { return std::bit_cast<Bits>(x.raw); }
  static Packet<T> number(Bits bits) { return std::bit_cast<typename Packet<T>::Raw>(bits); }
};

/// The sum of coefficient(i) * x^i.
template <int Degree, class T>
[[gnu::always_inline]] inline Packet<T> polynomial(Packet<T> x, auto coefficient) {
  Packet<T> sum = coefficient(Degree);
#pragma GCC unroll 16
  for (int i = Degree - 1; i >= 0; --i) sum = multiply_add(sum, x, Packet<T>(coefficient(i)));
  return sum;
}

/// e^x as `2 * half_power * e^rest`, where the rest is at most ln 2 / 2 in size.
template <class T>
struct Reduced {
  [[gnu::always_inline]] explicit Reduced(Packet<T> x) {
    using F = Format<T>;
    using std::numbers::ln2;
    // At these ends, the bits of 2^(n - 1) are those of 0 and of infinity.
    constexpr T lowest = (1 - F::bias) * ln2;
    constexpr T highest = (2 + F::bias) * ln2;
    x = smaller(larger(x, lowest), highest);

    constexpr T offset = F::whole + (F::bias - 1);
    const Packet<T> exponent = multiply_add(x, std::numbers::log2e, offset);
    const Packet<T> n = exponent - offset;
    constexpr double short_ln2 = 355.0 / 512;  // its product with n is exact
    rest = multiply_add(n, short_ln2 - ln2, multiply_add(n, -short_ln2, x));
    half_power = F::number(F::bits(exponent) << F::mantissa_bits);
  }

  Packet<T> half_power, rest;
};

/// With Taylor's series for the rest.
template <int Degree, class T>
[[gnu::always_inline]] inline Packet<T> exp(Packet<T> x) {
  const auto [half_power, rest] = Reduced<T>(x);
  constexpr auto twice_over_factorial = [] {
    std::array<double, Degree + 1> terms{2};
    for (int i = 1; i <= Degree; ++i) terms[i] = terms[i - 1] / i;
    return terms;
  }();
  return polynomial<Degree>(rest, [&](int i) { return twice_over_factorial[i]; }) * half_power;
}

/// As n log 2 + log(1 + f), where the latter is 2 atanh(f / (2 + f)).
template <int Terms, class T>
[[gnu::always_inline]] inline Packet<T> log(Packet<T> x) {
  using F = Format<T>;
  const auto root_half = F::bits(1 / std::numbers::sqrt2);
  const auto shifted = F::bits(x) + (F::bits(1) - root_half);
  const Packet<T> n =
      F::number(shifted >> F::mantissa_bits | F::bits(F::whole)) - (F::whole + F::bias);
  const Packet<T> f = F::number((shifted & (static_cast<F::Word>(F::whole) - 1)) + root_half) - 1;

  const Packet<T> s = f / (2 + f);
  const Packet<T> tail = polynomial<Terms - 2>(s * s, [](int i) { return 2.0 / (2 * i + 3); });
  const Packet<T> result =
      multiply_add(n, std::numbers::ln2, multiply_add(s, multiply_add(s * s, tail, -f), f));
  const Packet<T> outside = select(x == 0, -F::infinity, std::numeric_limits<T>::quiet_NaN());
  return select(0 < x, select(x < F::infinity, result, x), outside);
}

}  // namespace series

[[gnu::always_inline]] inline Packet<float> exp(Packet<float> x) { return series::exp<7>(x); }
[[gnu::always_inline]] inline Packet<float> log(Packet<float> x) { return series::log<5>(x); }

/// Padé's quotient for the exponential shares the division, and so a cell waits a third less.
[[gnu::always_inline]] inline Packet<float> sigmoid(Packet<float> x) {
  const auto [half_power, r] = series::Reduced<float>(-x);
  const Packet<float> even = multiply_add(r * r, 1.0 / 10, 1);
  const Packet<float> odd = multiply_add(r * r, 1.0 / 120, 0.5);
  const Packet<float> below = multiply_add(-r, odd, even);
  return below / multiply_add(half_power + half_power, multiply_add(r, odd, even), below);
}

[[gnu::always_inline]] inline Packet<float> log1p(Packet<float> x) {
  const Packet<float> sum = 1 + x;
  const Packet<float> lost = (x - (sum - 1)) / sum;  // to rounding; NaN at 0 and infinity
  return select(sum == 1, x, log(sum) + select(abs(lost) < 1, lost, 0));
}

/// Through float64, because the logarithm's error is multiplied by the exponent.
[[gnu::always_inline]] inline Packet<float> pow(Packet<float> a, Packet<float> b) {
  using Doubles [[gnu::vector_size(2 * sizeof(a))]] = double;
  using Halves = std::array<Packet<double>, 2>;
  using F = series::Format<float>;
  auto halves = std::bit_cast<Halves>(__builtin_convertvector(abs(a).raw, Doubles));
  const auto exponents = std::bit_cast<Halves>(__builtin_convertvector(b.raw, Doubles));
  halves = {series::exp<9>(exponents[0] * series::log<7>(halves[0])),
            series::exp<9>(exponents[1] * series::log<7>(halves[1]))};
  Doubles wide;
  std::memcpy(&wide, halves.data(), sizeof wide);
  Packet<float> power = __builtin_convertvector(wide, Packet<float>::Raw);

  // C's rules for ones, zeros and negative bases.
  power = select(b == 0, 1, select(abs(a) == 1, 1, power));
  const Packet<float> if_fractional = select(
      a < 0, select(a == -F::infinity, power, std::numeric_limits<float>::quiet_NaN()), power);
  const Packet<float> if_odd = F::number(F::bits(power) | (F::bits(a) & F::bits(-0.0)));
  return select(floor(b) == b, select(2 * floor(b * 0.5) == b, power, if_odd), if_fractional);
}

[[gnu::always_inline]] inline Packet<float> sin(Packet<float> x) { return simd::psin(x.raw); }
[[gnu::always_inline]] inline Packet<float> cos(Packet<float> x) { return simd::pcos(x.raw); }
[[gnu::always_inline]] inline Packet<float> tanh(Packet<float> x) {
  return simd::generic_fast_tanh_float(x.raw);
}
[[gnu::always_inline]] inline Packet<float> erf(Packet<float> x) {
  return simd::generic_fast_erf_float(x.raw);
}

// float64 is for checking gradients, so it gets the C library's accuracy.
#define FERRY_FOR_EACH_LANE(name)                                                           \
  [[gnu::noinline]] inline Packet<double> name(Packet<double> x, auto... more) {            \
    for (int i = 0; i < lanes<double>; ++i) x.raw[i] = std::name(x.raw[i], more.raw[i]...); \
    return x;                                                                               \
  }
FERRY_FOR_EACH_LANE(exp)
FERRY_FOR_EACH_LANE(log)
FERRY_FOR_EACH_LANE(log1p)
FERRY_FOR_EACH_LANE(pow)
FERRY_FOR_EACH_LANE(sin)
FERRY_FOR_EACH_LANE(cos)
FERRY_FOR_EACH_LANE(tanh)
FERRY_FOR_EACH_LANE(erf)
#undef FERRY_FOR_EACH_LANE

}  // namespace ferry::cpu
