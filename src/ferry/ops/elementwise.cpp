#include <ferry/core/kernels.h>
#include <ferry/core/migration.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/reduce.h>

namespace ferry {
namespace {

using kernel::map;
using kernel::sum_to;

const Tensor& tensor_of(const Term& term) {
  static const Tensor none;
  return term.tensor ? *term.tensor : none;
}

Operand operand_of(const Term& term) {
  return term.tensor ? Operand(term.tensor->array()) : Operand(term.constant);
}

/// A term, kept for the backward pass.
class SavedTerm {
 public:
  SavedTerm() = default;
  explicit SavedTerm(const Term& term)
      : array_(term.tensor ? Saved(term.tensor->array()) : Saved()), constant_(term.constant) {}

  Operand operator*() const { return array_->defined() ? Operand(*array_) : Operand(constant_); }

 private:
  Saved array_;
  Scalar constant_ = 0;
};

/// Turns a gradient with the result's shape and dtype into one for an operand.
class Unbroadcast {
 public:
  explicit Unbroadcast(const Term& term) {
    if (!term.tensor) return;
    shape_ = term.tensor->shape();
    dtype_ = term.tensor->dtype();
  }

  Array operator()(Array gradient) const {
    if (gradient.shape() == shape_ && gradient.dtype() == dtype_) return gradient;
    return kernel::cast(sum_to(gradient, shape_), dtype_);
  }

 private:
  Shape shape_;
  DType dtype_ = DType::float32;
};

DType common_dtype(const Term& a, const Term& b) {
  if (a.tensor && b.tensor) return promote(a.tensor->dtype(), b.tensor->dtype());
  if (b.tensor) return common_dtype(b, a);
  if (!a.tensor) return promote(a.constant.dtype(), b.constant.dtype());
  const DType dtype = a.tensor->dtype();
  const bool stays = dtype == DType::int32 && b.constant.dtype() == DType::int64 &&
                     std::in_range<std::int32_t>(b.constant.as<Index>());
  return stays ? dtype : promote(dtype, b.constant.dtype());
}

template <class F>
DType compute_dtype(DType given) {
  return std::is_base_of_v<formula::Numeric, F> ? given : promote(given, DType::float32);
}

/// Checks the operands of a binary op and computes its value.
template <class F>
Array evaluate(std::string_view op, const Term& a, const Term& b) {
  const Term& some = a.tensor ? a : b;
  if (!some.tensor) fail(op, ": at least one operand must be a tensor");
  Shape shape = some.tensor->shape();
  if (a.tensor && b.tensor) {
    check_same_device(op, "a", *a.tensor, "b", *b.tensor);
    if (b.tensor->shape() != shape) shape = broadcast_shapes(op, shape, b.tensor->shape());
  }
  const DType compute = compute_dtype<F>(common_dtype(a, b));
  const DType stored = std::is_base_of_v<formula::Predicate, F> ? DType::boolean : compute;
  Array result = Array::empty(shape, stored, some.tensor->device());
  kernel::run({formula::All::position_of<F>(), compute, std::array{&std::as_const(result)},
               std::array{operand_of(a), operand_of(b)}});
  return result;
}

template <class F>
Tensor binary(std::string_view op, const Term& a, const Term& b) {
  Array result = evaluate<F>(op, a, b);
  if (!needs_graph(tensor_of(a), tensor_of(b))) return Tensor(std::move(result));
  return record(std::move(result), std::tie(tensor_of(a), tensor_of(b)),
                [to_a = Unbroadcast(a), to_b = Unbroadcast(b), a = SavedTerm(a), b = SavedTerm(b)](
                    const Array& dy, Gradient* da, Gradient* db) {
                  if (da) *da += to_a(map<typename F::Left>(dy, *a, *b));
                  if (db) *db += to_b(map<typename F::Right>(dy, *a, *b));
                });
}

template <class F>
Array evaluate(const Tensor& x) {
  Array y = Array::empty(x.shape(), compute_dtype<F>(x.dtype()), x.device());
  kernel::map_into<F>({&y}, x.array());
  return y;
}

template <class F>
Tensor unary(const Tensor& x) {
  Array y = evaluate<F>(x);
  if (!needs_graph(x)) return Tensor(std::move(y));
  Saved saved = formula::SlopeFromOutput<F> ? y : x.array();
  return record(std::move(y), std::tie(x),
                [saved = std::move(saved)](const Array& dy, Gradient* dx) {
                  *dx += map<formula::Chain<F>>(dy, *saved);
                });
}

Tensor& update(Tensor& target, Tensor result) {
  if (!target.is_leaf()) return target = std::move(result);
  if (needs_graph(result)) fail("a parameter can only be changed in place under NoGrad");
  target.assign(result);
  return target;
}

void check_bool(std::string_view op, std::string_view name, const Tensor& x) {
  if (x.dtype() != DType::boolean) fail(op, ": ", name, " must be bool, not ", x.dtype());
}

template <class F>
Tensor divide_integers(std::string_view op, const Term& a, const Term& b) {
  if (const DType dtype = common_dtype(a, b); !is_integer(dtype)) {
    fail(op, ": needs integers, not ", dtype);
  }
  if (b.tensor ? any(b == 0).item<bool>() : b.constant.as<Index>() == 0) {
    fail(op, ": division by zero");
  }
  return Tensor(evaluate<F>(op, a, b));
}

}  // namespace

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : converted(x, kernel::cast(x.array(), dtype));
}

Tensor clone(const Tensor& x) { return converted(x, kernel::copy(x.array())); }

Tensor operator+(const Term& a, const Term& b) {
  return record(
      evaluate<formula::Add>("add", a, b), std::tie(tensor_of(a), tensor_of(b)),
      [to_a = Unbroadcast(a), to_b = Unbroadcast(b)](const Array& dy, Gradient* da, Gradient* db) {
        if (da) *da += to_a(dy);
        if (db) *db += to_b(dy);
      });
}

Tensor operator-(const Term& a, const Term& b) {
  if (common_dtype(a, b) == DType::boolean) fail("subtract: not defined on bool; use ! and &");
  return record(
      evaluate<formula::Subtract>("subtract", a, b), std::tie(tensor_of(a), tensor_of(b)),
      [to_a = Unbroadcast(a), to_b = Unbroadcast(b)](const Array& dy, Gradient* da, Gradient* db) {
        if (da) *da += to_a(dy);
        if (db) *db += map<formula::Multiply>(to_b(dy), -1);
      });
}

Tensor operator*(const Term& a, const Term& b) {
  Array product = evaluate<formula::Multiply>("multiply", a, b);
  if (!needs_graph(tensor_of(a), tensor_of(b))) return Tensor(std::move(product));
  // Each factor is only needed for the other's gradient.
  return record(std::move(product), std::tie(tensor_of(a), tensor_of(b)),
                [to_a = Unbroadcast(a), to_b = Unbroadcast(b),
                 a = tensor_of(b).requires_grad() ? SavedTerm(a) : SavedTerm(),
                 b = tensor_of(a).requires_grad() ? SavedTerm(b) : SavedTerm()](
                    const Array& dy, Gradient* da, Gradient* db) {
                  if (da) *da += to_a(map<formula::Multiply>(dy, *b));
                  if (db) *db += to_b(map<formula::Multiply>(dy, *a));
                });
}

Tensor operator/(const Term& a, const Term& b) { return binary<formula::Divide>("divide", a, b); }
Tensor operator-(const Tensor& x) { return x * -1; }

Tensor floor_divide(const Term& a, const Term& b) {
  return divide_integers<formula::Quotient>("floor_divide", a, b);
}
Tensor operator%(const Term& a, const Term& b) {
  return divide_integers<formula::Remainder>("remainder", a, b);
}

Tensor& operator+=(Tensor& a, const Term& b) { return update(a, a + b); }
Tensor& operator-=(Tensor& a, const Term& b) { return update(a, a - b); }
Tensor& operator*=(Tensor& a, const Term& b) { return update(a, a * b); }
Tensor& operator/=(Tensor& a, const Term& b) { return update(a, a / b); }

Tensor pow(const Term& base, const Term& exponent) {
  if (base.tensor && !exponent.tensor && exponent.constant.as<double>() == 2) {
    return square(cast(*base.tensor, promote(base.tensor->dtype(), DType::float32)));
  }
  return binary<formula::Pow>("pow", base, exponent);
}

Tensor maximum(const Term& a, const Term& b) { return binary<formula::Maximum>("maximum", a, b); }
Tensor minimum(const Term& a, const Term& b) { return binary<formula::Minimum>("minimum", a, b); }

Tensor clamp(const Tensor& x, Scalar low, Scalar high) {
  const Tensor input = cast(x, promote(common_dtype(x, low), common_dtype(x, high)));
  if (std::isnan(low.as<double>()) || std::isnan(high.as<double>()))
    return minimum(maximum(input, low), high);
  return record(map<formula::Clamp>(input.array(), low, high), std::tie(input),
                [x = Saved(input.array()), low, high](const Array& dy, Gradient* dx) {
                  *dx += map<formula::Clamp::Gradient>(dy, *x, low, high);
                });
}

Tensor abs(const Tensor& x) { return unary<formula::Abs>(x); }
Tensor sign(const Tensor& x) { return Tensor(evaluate<formula::Sign>(x)); }
Tensor floor(const Tensor& x) {
  return is_floating(x.dtype()) ? Tensor(evaluate<formula::Floor>(x)) : clone(x);
}
Tensor square(const Tensor& x) { return unary<formula::Square>(x); }
Tensor sqrt(const Tensor& x) { return unary<formula::Sqrt>(x); }
Tensor rsqrt(const Tensor& x) { return unary<formula::Rsqrt>(x); }
Tensor exp(const Tensor& x) { return unary<formula::Exp>(x); }
Tensor log(const Tensor& x) { return unary<formula::Log>(x); }
Tensor log1p(const Tensor& x) { return unary<formula::Log1p>(x); }
Tensor sin(const Tensor& x) { return unary<formula::Sin>(x); }
Tensor cos(const Tensor& x) { return unary<formula::Cos>(x); }

Tensor tanh(const Tensor& x) { return unary<formula::Tanh>(x); }
Tensor sigmoid(const Tensor& x) { return unary<formula::Sigmoid>(x); }
Tensor relu(const Tensor& x) { return unary<formula::Relu>(x); }
Tensor leaky_relu(const Tensor& x, double slope) {
  const Array input = kernel::cast(x.array(), compute_dtype<formula::LeakyRelu>(x.dtype()));
  return record(map<formula::LeakyRelu>(input, slope), std::tie(x),
                [input = Saved(input), slope](const Array& dy, Gradient* dx) {
                  *dx += map<formula::LeakyRelu::Gradient>(dy, *input, slope);
                });
}
Tensor softplus(const Tensor& x) { return unary<formula::Softplus>(x); }
Tensor silu(const Tensor& x) { return unary<formula::Silu>(x); }
Tensor gelu(const Tensor& x) { return unary<formula::Gelu>(x); }

Tensor squared_error(const Tensor& x, const Tensor& targets) {
  return binary<formula::SquaredError>("squared_error", x, targets);
}
Tensor binary_loss(const Tensor& probabilities, const Tensor& targets) {
  return binary<formula::BinaryLoss>("binary_loss", probabilities, targets);
}
Tensor logistic_loss(const Tensor& logits, const Tensor& targets) {
  return binary<formula::LogisticLoss>("logistic_loss", logits, targets);
}

Tensor operator==(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::Equal>("compare", a, b));
}
Tensor operator!=(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::NotEqual>("compare", a, b));
}
Tensor operator<(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::Less>("compare", a, b));
}
Tensor operator<=(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::LessEqual>("compare", a, b));
}
Tensor operator>(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::Greater>("compare", a, b));
}
Tensor operator>=(const Term& a, const Term& b) {
  return Tensor(evaluate<formula::GreaterEqual>("compare", a, b));
}
Tensor isfinite(const Tensor& x) { return abs(x.detach()) < INFINITY; }
Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)

Tensor operator&(const Tensor& a, const Tensor& b) {
  check_bool("and", "a", a);
  check_bool("and", "b", b);
  return Tensor(evaluate<formula::Minimum>("and", a, b));
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  check_bool("or", "a", a);
  check_bool("or", "b", b);
  return Tensor(evaluate<formula::Maximum>("or", a, b));
}

Tensor operator!(const Tensor& x) {
  check_bool("not", "x", x);
  return x == false;  // NOLINT(readability-simplify-boolean-expr)
}

Tensor where(const Tensor& condition, const Term& yes, const Term& no) {
  check_bool("where", "the condition", condition);
  Shape shape = condition.shape();
  for (const Term* term : {&yes, &no}) {
    if (!term->tensor) continue;
    check_same_device("where", "the condition", condition, "a value", *term->tensor);
    shape = broadcast_shapes("where", shape, term->tensor->shape());
  }
  Array result = Array::empty(shape, common_dtype(yes, no), condition.device());
  kernel::map_into<formula::Where>({&result}, condition.array(), operand_of(yes), operand_of(no));
  return record(
      std::move(result), std::tie(tensor_of(yes), tensor_of(no)),
      [to_yes = Unbroadcast(yes), to_no = Unbroadcast(no), condition = Saved(condition.array())](
          const Array& dy, Gradient* dyes, Gradient* dno) {
        const auto choose = [&](const Operand& if_true, const Operand& if_false) {
          Array chosen = dy.empty_like(dy.shape());
          kernel::map_into<formula::Where>({&chosen}, *condition, if_true, if_false);
          return chosen;
        };
        if (dyes) *dyes += to_yes(choose(dy, 0));
        if (dno) *dno += to_no(choose(0, dy));
      });
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Scalar value) {
  check_bool("masked_fill", "the mask", mask);
  check_same_device("masked_fill", "x", x, "the mask", mask);
  if (!broadcasts_to(mask.shape(), x.shape())) {
    fail("masked_fill: the mask's shape ", mask.shape(), " does not broadcast to ", x.shape());
  }
  return where(mask, value, x);
}

}  // namespace ferry
