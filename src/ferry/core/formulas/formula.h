// What a formula is: maths written once for a value type V, which is a packet on the CPU and one
// number elsewhere. Its `of` takes its inputs and returns its output, or an array of outputs.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define FERRY_PORTABLE __host__ __device__ __forceinline__
#define FERRY_PORTABLE_CALL __host__ __device__ __noinline__
#else
#define FERRY_PORTABLE [[gnu::always_inline]] inline
#define FERRY_PORTABLE_CALL [[gnu::noinline]]
#endif
#define FERRY_FORMULA \
  template <class V>  \
  FERRY_PORTABLE static auto

namespace ferry::formula {

// The primitives. Packets bring their own versions.
using std::abs, std::cos, std::erf, std::exp, std::floor, std::log, std::log1p, std::pow, std::sin,
    std::sqrt, std::tanh;

template <class V>
FERRY_PORTABLE V select(bool condition, V yes, V no) {
  return condition ? yes : no;
}

// These keep a NaN in `a`, but may miss one in `b`.
template <class V>
FERRY_PORTABLE V larger(V a, V b) {
  return a < b ? b : a;
}
template <class V>
FERRY_PORTABLE V smaller(V a, V b) {
  return b < a ? b : a;
}

template <class V>
FERRY_PORTABLE V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

template <class V, class Condition>
FERRY_PORTABLE V indicator(Condition condition) {
  return select(condition, V(1), V(0));
}

/// Formulas derive from one of these.
struct Real {};                 ///< floating point only
struct Numeric {};              ///< integers too
struct Integral : Numeric {};   ///< integers only
struct Predicate : Numeric {};  ///< gives 0 or 1, stored as bool

template <class F>
concept SlopeFromOutput = requires { F::slope_from(1.0F); };

/// The chain rule for F, given the input or output that its slope needs.
template <class F>
struct Chain : Real {
  FERRY_FORMULA of(V dy, V saved) {
    if constexpr (SlopeFromOutput<F>) {
      return dy * F::slope_from(saved);
    } else {
      return dy * F::slope_at(saved);
    }
  }
};

template <class... Formulas>
struct List {
  template <class... More>
  using And = List<Formulas..., More...>;
  template <class... More>
  using AndUnary = List<Formulas..., More..., Chain<More>...>;
  template <class... More>
  using AndBinary = List<Formulas..., More..., typename More::Left..., typename More::Right...>;

  template <class F>
  static consteval int position_of() {
    static_assert((std::is_same_v<F, Formulas> || ...), "this formula is missing from `All`");
    int position = 0;
    (void)((std::is_same_v<F, Formulas> || (++position, false)) || ...);
    return position;
  }

  static constexpr int size = sizeof...(Formulas);

  /// Calls `f<F>()` for the formula at that position.
  template <class Visitor>
  static void visit(int position, Visitor f) {
    int at = 0;
    ((at++ == position ? f.template operator()<Formulas>() : void()), ...);
  }

  /// An array of `make<F>()` for every formula: how a back end builds its table of kernels.
  template <class Make>
  static constexpr auto table(Make make) {
    return std::array{make.template operator()<Formulas>()...};
  }
};

template <class F, class T>
concept DefinedOn =
    (std::is_floating_point_v<T> ? !std::is_base_of_v<Integral, F> : std::is_base_of_v<Numeric, F>);

template <class Result, class... Inputs>
consteval int parameter_count(Result (* /*function*/)(Inputs...)) {
  return sizeof...(Inputs);
}

template <class F>
inline constexpr int input_count = parameter_count(&F::template of<float>);

/// F on `input(0)`, `input(1)` and so on, always as an array of outputs.
template <class F, class Input, int... I>
FERRY_PORTABLE auto evaluate(Input input, std::integer_sequence<int, I...> /*positions*/) {
  return std::array{F::of(input(I)...)};  // a copy, not a nesting, when `of` gives an array
}

template <class F, class Input>
FERRY_PORTABLE auto evaluate(Input input) {
  return evaluate<F>(input, std::make_integer_sequence<int, input_count<F>>{});
}

template <class F>
inline constexpr int output_count =
    sizeof(evaluate<F>(std::declval<float (*)(int)>())) / sizeof(float);

}  // namespace ferry::formula
