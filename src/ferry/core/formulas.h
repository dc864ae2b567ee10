// All element-wise maths, written once for a value type V: a packet on the CPU, one number
// elsewhere. A formula's `of` takes its inputs and returns its output, or an array of outputs.
// To add one, define it and put it in `All`; no back end changes.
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
struct Predicate : Numeric {};  ///< gives 0 or 1, stored as bool

// One input. The derivative is `slope_at(x)`, or `slope_from(y)` where the output tells it, which
// lets the input be freed.

struct Copy : Numeric {
  FERRY_FORMULA of(V x) { return x; }
};
struct Sign : Numeric {
  FERRY_FORMULA of(V x) { return indicator<V>(V(0) < x) - indicator<V>(x < V(0)); }
};
struct Floor : Real {
  FERRY_FORMULA of(V x) { return floor(x); }
};
struct Abs : Numeric {
  FERRY_FORMULA of(V x) { return abs(x); }
  FERRY_FORMULA slope_at(V x) { return Sign::of(x); }
};
struct Exp : Real {
  FERRY_FORMULA of(V x) { return exp(x); }
  FERRY_FORMULA slope_from(V y) { return y; }
};
struct Log : Real {
  FERRY_FORMULA of(V x) { return log(x); }
  FERRY_FORMULA slope_at(V x) { return 1 / x; }
};
struct Log1p : Real {
  FERRY_FORMULA of(V x) { return log1p(x); }
  FERRY_FORMULA slope_at(V x) { return 1 / (1 + x); }
};
struct Sqrt : Real {
  FERRY_FORMULA of(V x) { return sqrt(x); }
  FERRY_FORMULA slope_from(V y) { return V(0.5) / y; }
};
struct Rsqrt : Real {
  FERRY_FORMULA of(V x) { return 1 / sqrt(x); }
  FERRY_FORMULA slope_from(V y) { return V(-0.5) * y * y * y; }
};
struct Square : Numeric {
  FERRY_FORMULA of(V x) { return x * x; }
  FERRY_FORMULA slope_at(V x) { return x + x; }
};
struct Sin : Real {
  FERRY_FORMULA of(V x) { return sin(x); }
  FERRY_FORMULA slope_at(V x) { return cos(x); }
};
struct Cos : Real {
  FERRY_FORMULA of(V x) { return cos(x); }
  FERRY_FORMULA slope_at(V x) { return -sin(x); }
};
struct Tanh : Real {
  FERRY_FORMULA of(V x) { return tanh(x); }
  FERRY_FORMULA slope_from(V y) { return 1 - y * y; }
};
struct Sigmoid : Real {
  FERRY_FORMULA of(V x) { return sigmoid(x); }
  FERRY_FORMULA slope_from(V y) { return y * (1 - y); }
};
struct Relu : Numeric {
  FERRY_FORMULA of(V x) { return select(x < V(0), V(0), x); }
  FERRY_FORMULA slope_from(V y) { return indicator<V>(V(0) < y); }
};
struct Softplus : Real {
  FERRY_FORMULA of(V x) { return Relu::of(x) + log1p(exp(-abs(x))); }
  FERRY_FORMULA slope_at(V x) { return sigmoid(x); }
};
struct Silu : Real {
  FERRY_FORMULA of(V x) { return x * sigmoid(x); }
  FERRY_FORMULA slope_at(V x) {
    const V s = sigmoid(x);
    return s * (1 + x * (1 - s));
  }
};
struct Gelu : Real {
  FERRY_FORMULA normal_cdf(V x) { return V(0.5) * (1 + erf(x * V(1 / std::numbers::sqrt2))); }
  FERRY_FORMULA of(V x) { return x * normal_cdf(x); }
  FERRY_FORMULA slope_at(V x) {
    const V density = V(std::numbers::inv_sqrtpi / std::numbers::sqrt2) * exp(V(-0.5) * x * x);
    return normal_cdf(x) + x * density;
  }
};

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

// Two inputs, with the gradient for each where it is more than a sign or a product.

struct Add : Numeric {
  FERRY_FORMULA of(V a, V b) { return a + b; }
};
struct Subtract : Numeric {
  FERRY_FORMULA of(V a, V b) { return a - b; }
};
struct Multiply : Numeric {
  FERRY_FORMULA of(V a, V b) { return a * b; }
};
struct Divide : Real {
  FERRY_FORMULA of(V a, V b) { return a / b; }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V /*a*/, V b) { return dy / b; }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V a, V b) { return -dy * (a / b) / b; }
  };
};
struct Pow : Real {
  FERRY_FORMULA of(V a, V b) { return pow(a, b); }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V a, V b) { return select(b == V(0), V(0), dy * b * pow(a, b - 1)); }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V a, V b) { return select(a == V(0), V(0), dy * pow(a, b) * log(a)); }
  };
};

/// NaN spreads, and equal inputs share the gradient.
template <bool Larger>
struct Extreme : Numeric {
  FERRY_FORMULA beats(V a, V b) { return Larger ? b < a : a < b; }
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
  FERRY_FORMULA of(V a, V b) { return select(beats(a, b), a, select(a == a, b, a)); }
  FERRY_FORMULA share(V dy, V a, V b) {
    return select(beats(a, b), dy, select(a == b, V(0.5) * dy, V(0)));
  }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V a, V b) { return share(dy, a, b); }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V a, V b) { return share(dy, b, a); }
  };
};
using Maximum = Extreme<true>;
using Minimum = Extreme<false>;

struct Equal : Predicate {
  FERRY_FORMULA of(V a, V b) { return indicator<V>(a == b); }
};
struct NotEqual : Predicate {
  FERRY_FORMULA of(V a, V b) { return 1 - indicator<V>(a == b); }
};
struct Less : Predicate {
  FERRY_FORMULA of(V a, V b) { return indicator<V>(a < b); }
};
struct LessEqual : Predicate {
  FERRY_FORMULA of(V a, V b) { return indicator<V>(a <= b); }
};
struct Greater : Predicate {
  FERRY_FORMULA of(V a, V b) { return Less::of(b, a); }
};
struct GreaterEqual : Predicate {
  FERRY_FORMULA of(V a, V b) { return LessEqual::of(b, a); }
};

// More inputs.

struct Where : Numeric {
  FERRY_FORMULA of(V condition, V yes, V no) { return select(condition == V(0), no, yes); }
};
struct Clamp : Numeric {
  FERRY_FORMULA of(V x, V low, V high) { return Minimum::of(Maximum::of(x, low), high); }
  struct Gradient : Real {
    FERRY_FORMULA of(V dy, V x, V low, V high) {
      return select(Clamp::of(x, low, high) == x, dy, V(0));
    }
  };
};
struct LeakyRelu : Real {
  FERRY_FORMULA of(V x, V slope) { return Gradient::of(x, x, slope); }
  struct Gradient : Real {
    FERRY_FORMULA of(V dy, V x, V slope) { return select(V(0) < x, dy, dy * slope); }
  };
};
struct Dropout : Real {
  FERRY_FORMULA of(V x, V uniform, V p, V scale) { return select(uniform < p, V(0), x * scale); }
};
/// A standard normal from two uniforms in (0, 1), by Box and Muller's transform.
struct Normal : Real {
  FERRY_FORMULA of(V u, V v) { return sqrt(-2 * log(u)) * cos(V(2 * std::numbers::pi) * v); }
};
/// The argmax of this is a draw from softmax(logit / temperature).
struct GumbelNoise : Real {
  FERRY_FORMULA of(V logit, V temperature, V u) { return logit - temperature * log(-log(u)); }
};
struct Normalize : Real {
  FERRY_FORMULA of(V centred, V scale, V weight, V bias) { return centred * scale * weight + bias; }
  /// From the gradient before the weight, and the row's means of that and of its product with
  /// `centred`.
  struct Gradient : Real {
    FERRY_FORMULA of(V dy, V centred, V scale, V mean_dy, V mean_product) {
      return scale * (dy - mean_dy - centred * scale * scale * mean_product);
    }
  };
};

// Losses of a prediction and a target.

struct SquaredError : Real {
  FERRY_FORMULA of(V x, V target) { return Square::of(x - target); }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V x, V target) { return 2 * dy * (x - target); }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V x, V target) { return Left::of(dy, target, x); }
  };
};
struct LogisticLoss : Real {
  FERRY_FORMULA of(V logit, V target) {
    return Relu::of(logit) - logit * target + log1p(exp(-abs(logit)));
  }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V logit, V target) { return dy * (sigmoid(logit) - target); }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V logit, V /*target*/) { return -dy * logit; }
  };
};
/// With PyTorch's cut-offs, which keep probabilities of 0 and 1 finite.
struct BinaryLoss : Real {
  FERRY_FORMULA cut_log(V p) { return Maximum::of(log(p), V(-100)); }
  FERRY_FORMULA of(V p, V target) { return (target - 1) * cut_log(1 - p) - target * cut_log(p); }
  struct Left : Real {
    FERRY_FORMULA of(V dy, V p, V target) {
      return dy * (p - target) / Maximum::of(p * (1 - p), V(1e-12));
    }
  };
  struct Right : Real {
    FERRY_FORMULA of(V dy, V p, V /*target*/) { return dy * (cut_log(1 - p) - cut_log(p)); }
  };
};

// Softmax.

/// What to subtract from a row before exp: its maximum, unless that is infinite.
template <class V>
FERRY_PORTABLE V softmax_shift(V maximum) {
  return select(abs(maximum) == V(INFINITY), V(0), maximum);
}
/// A row of nothing but -inf has a sum of 0. Dividing by 1 instead keeps NaN out of it.
template <class V>
FERRY_PORTABLE V softmax_divisor(V sum) {
  return select(sum == V(0), V(1), sum);
}
/// scale * softmax(x). A zero scale gives zero whatever x holds, so ignored rows cannot spread NaN.
struct ScaledSoftmax : Real {
  FERRY_FORMULA of(V x, V log_normalizer, V scale) {
    return select(scale == V(0), V(0), scale * exp(x - softmax_shift(log_normalizer)));
  }
};
struct SoftmaxGradient : Real {
  FERRY_FORMULA of(V dy, V y, V sum_of_products) { return y * (dy - sum_of_products); }
};
struct LogSoftmaxGradient : Real {
  FERRY_FORMULA of(V dy, V y, V sum_of_dy) { return dy - exp(y) * sum_of_dy; }
};

// Recurrent cells, in PyTorch's gate order. They take gates before their activations and give them
// back activated; their gradients do the reverse.

/// Gives {i, f, g, o, c, h}.
struct LstmCell : Real {
  FERRY_FORMULA of(V i, V f, V g, V o, V c) {
    i = sigmoid(i), f = sigmoid(f), g = tanh(g), o = sigmoid(o);
    c = f * c + i * g;
    return std::array{i, f, g, o, c, o * tanh(c)};
  }
};
/// Gives the gradients of {i, f, g, o, c_before}.
struct LstmCellGradient : Real {
  FERRY_FORMULA of(V dh, V dc, V i, V f, V g, V o, V c_before) {
    const V squashed = tanh(f * c_before + i * g);
    dc = dc + dh * o * Tanh::slope_from(squashed);
    return std::array{dc * g * Sigmoid::slope_from(i), dc * c_before * Sigmoid::slope_from(f),
                      dc * i * Tanh::slope_from(g), dh * squashed * Sigmoid::slope_from(o), dc * f};
  }
};
/// From the blocks of the input product and of the recurrent product, gives {r, z, n, h}.
struct GruCell : Real {
  FERRY_FORMULA of(V r, V z, V n, V hr, V hz, V hn, V h) {
    r = sigmoid(r + hr), z = sigmoid(z + hz), n = tanh(n + r * hn);
    return std::array{r, z, n, n + z * (h - n)};
  }
};
/// Gives the gradients of {r, z, n, hn}, and the part of h_before's that bypasses the product.
struct GruCellGradient : Real {
  FERRY_FORMULA of(V dh, V r, V z, V n, V hn, V h_before) {
    const V dn = dh * (1 - z) * Tanh::slope_from(n);
    return std::array{dn * hn * Sigmoid::slope_from(r),
                      dh * (h_before - n) * Sigmoid::slope_from(z), dn, dn * r, dh * z};
  }
};

// Optimizers. Each gives the new weight and then its new state. `clip` scales the gradient, and
// `decay` is the L2 penalty.

struct Update : Real {};
struct SgdUpdate : Update {
  FERRY_FORMULA of(V w, V g, V clip, V decay, V lr) { return w - lr * (clip * g + decay * w); }
};
struct MomentumUpdate : Update {
  FERRY_FORMULA of(V w, V g, V velocity, V clip, V decay, V lr, V momentum, V nesterov) {
    g = clip * g + decay * w;
    velocity = momentum * velocity + g;
    return std::array{w - lr * Where::of(nesterov, g + momentum * velocity, velocity), velocity};
  }
};
/// The rates are 1 - beta. The caller folds both bias corrections into `lr` and `eps`. AdamW's
/// decoupled decay is `shrink`.
struct AdamUpdate : Update {
  FERRY_FORMULA of(V w, V g, V m, V v, V clip, V decay, V shrink, V lr, V rate1, V rate2, V eps) {
    g = clip * g + decay * w;
    m = m + rate1 * (g - m);
    v = (1 - rate2) * v + rate2 * g * g;  // no difference is taken, since v may overflow
    return std::array{shrink * w - lr * m / (sqrt(v) + eps), m, v};
  }
};
struct RmsPropUpdate : Update {
  FERRY_FORMULA of(V w, V g, V v, V velocity, V clip, V decay, V lr, V rate, V momentum, V eps) {
    g = clip * g + decay * w;
    v = (1 - rate) * v + rate * g * g;
    velocity = momentum * velocity + g / (sqrt(v) + eps);
    return std::array{w - lr * velocity, v, velocity};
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
    return std::array { make.template operator()<Formulas>()... };
  }
};

using All = List<Copy, Sign, Floor, Add, Subtract, Multiply, Equal, NotEqual, Less, LessEqual,
                 Greater, GreaterEqual>::AndUnary<Abs, Exp, Log, Log1p, Sqrt, Rsqrt, Square, Sin,
                                                  Cos, Tanh, Sigmoid, Relu, Softplus, Silu, Gelu>::
    AndBinary<Divide, Pow, Maximum, Minimum, SquaredError, LogisticLoss, BinaryLoss>::And<
        Where, Clamp, Clamp::Gradient, Dropout, Normal, GumbelNoise, LeakyRelu, LeakyRelu::Gradient,
        Normalize, Normalize::Gradient, ScaledSoftmax, SoftmaxGradient, LogSoftmaxGradient,
        LstmCell, LstmCellGradient, GruCell, GruCellGradient, SgdUpdate, MomentumUpdate, AdamUpdate,
        RmsPropUpdate>;

/// Those that are applied to many arrays in a row, and so are worth a kernel for many at once.
template <class F>
concept Batched = std::is_same_v<F, Copy> || std::is_base_of_v<Update, F>;

template <class F, class T>
concept DefinedOn = std::is_floating_point_v<T> || std::is_base_of_v<Numeric, F>;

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
