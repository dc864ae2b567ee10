// The formulas behind the ops. To add one, define it and put it in `Elementwise`; no back end
// changes.
#pragma once

#include <ferry/core/formulas/formula.h>

namespace ferry::formula {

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
/// Division that rounds down. Neither 0, which fills up a packet, nor -1 reaches the processor's,
/// which traps on those.
struct Division : Integral {
  FERRY_FORMULA divisor(V b) { return select(b == V(0), V(1), select(b == V(-1), V(1), b)); }
  /// 1 where truncating rounded up, which leaves a rest whose sign is not the divisor's.
  FERRY_FORMULA excess(V rest, V by) {
    return select(select(by < V(0), V(0) - rest, rest) < V(0), V(1), V(0));
  }
};
struct Quotient : Division {
  FERRY_FORMULA of(V a, V b) {
    const V by = divisor(b);
    const V truncated = a / by;
    return (truncated - excess(a - truncated * by, by)) * select(b == V(-1), b, V(1));
  }
};
struct Remainder : Division {
  FERRY_FORMULA of(V a, V b) {
    const V by = divisor(b);
    const V rest = a - a / by * by;
    return rest + excess(rest, by) * by;
  }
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
  FERRY_FORMULA of(V a, V b) { return select(b == b, Larger ? larger(a, b) : smaller(a, b), b); }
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
/// Neither bound is NaN.
struct Clamp : Numeric {
  FERRY_FORMULA of(V x, V low, V high) { return smaller(larger(x, low), high); }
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

using Elementwise = List<Copy, Sign, Floor, Add, Subtract, Multiply, Quotient, Remainder, Equal,
                         NotEqual, Less, LessEqual, Greater,
                         GreaterEqual>::AndUnary<Abs, Exp, Log, Log1p, Sqrt, Rsqrt, Square, Sin,
                                                 Cos, Tanh, Sigmoid, Relu, Softplus, Silu, Gelu>::
    AndBinary<Divide, Pow, Maximum, Minimum, SquaredError, LogisticLoss, BinaryLoss>::And<
        Where, Clamp, Clamp::Gradient, Dropout, Normal, GumbelNoise, LeakyRelu, LeakyRelu::Gradient,
        Normalize, Normalize::Gradient, ScaledSoftmax, SoftmaxGradient, LogSoftmaxGradient>;

}  // namespace ferry::formula
