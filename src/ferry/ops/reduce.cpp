#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/core/to.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

/// The shapes of one reduction.
struct Reduced {
  Reduced(std::string_view op, const Shape& input, const Axes& axes, bool keep) : input(input) {
    const unsigned chosen = axes.resolve(op, input);
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool goes = (chosen >> axis & 1U) != 0;
      kept.push_back(goes ? 1 : input[axis]);
      if (keep || !goes) result.push_back(kept.back());
      if (goes) count *= input[axis];
    }
  }

  /// In the kept shape. It is new memory even where there is nothing to reduce.
  Array of(Reduction kind, const Array& x) const {
    return count == 1 ? kernel::copy(x) : kernel::reduce_to(kind, x, kept);
  }

  /// The result's gradient, as a view in the input's shape.
  Array spread(const Array& dy) const { return kernel::reshape(dy, kept).broadcast_to(input); }

  Shape input, kept, result;
  Index count = 1;  ///< elements per result
};

Tensor summable(const Tensor& x) { return cast(x, promote(x.dtype(), DType::int64)); }

Tensor extreme(std::string_view op, Reduction kind, const Tensor& x, const Axes& axes, bool keep) {
  if (x.dtype() == DType::boolean) {
    return cast(extreme(op, kind, cast(x, DType::int32), axes, keep), DType::boolean);
  }
  const Reduced shapes(op, x.shape(), axes, keep);
  if (shapes.count == 0) fail(op, ": there is nothing to choose from in the shape ", x.shape());
  const Array y = shapes.of(kind, x.array());
  return record(kernel::reshape(y, shapes.result), std::tie(x),
                [shapes, x = Saved(x.array()), y = Saved(y)](const Array& dy, Gradient* dx) {
                  const Array chosen = kernel::map<formula::Equal>(*x, *y);
                  const Array share = kernel::map<formula::Divide>(
                      kernel::reshape(dy, shapes.kept), kernel::sum_to(chosen, shapes.kept));
                  *dx += kernel::map<formula::Multiply>(chosen, share);
                });
}

}  // namespace

unsigned Axes::resolve(std::string_view op, const Shape& shape) const {
  if (!listed_) return (1U << shape.rank()) - 1;
  unsigned chosen = 0;
  for (const Index axis : *listed_) {
    const unsigned bit = 1U << resolve_axis(op, static_cast<int>(axis), shape);
    if ((chosen & bit) != 0) fail(op, ": the axes ", *listed_, " name one twice");
    chosen |= bit;
  }
  return chosen;
}

Tensor sum(const Tensor& x, const Axes& axes, bool keep) {
  const Reduced shapes("sum", x.shape(), axes, keep);
  const Array total = shapes.of(Reduction::sum, summable(x).array());
  return record(kernel::reshape(total, shapes.result), std::tie(x),
                [shapes](const Array& dy, Gradient* dx) { *dx += shapes.spread(dy); });
}

Tensor mean(const Tensor& x, const Axes& axes, bool keep) {
  const Reduced shapes("mean", x.shape(), axes, keep);
  const Array terms = kernel::cast(x.array(), promote(x.dtype(), DType::float32));
  const Array y = kernel::map<formula::Divide>(kernel::sum_to(terms, shapes.kept), shapes.count);
  return record(y.view(shapes.result), std::tie(x), [shapes](const Array& dy, Gradient* dx) {
    *dx += shapes.spread(kernel::map<formula::Divide>(dy, shapes.count));
  });
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep, int correction) {
  const Index count = Reduced("variance", x.shape(), axes, keep).count;
  return sum(square(x - mean(x, axes, true)), axes, keep) / std::max<Index>(0, count - correction);
}

Tensor norm(const Tensor& x, const Axes& axes, bool keep) {
  const Reduced shapes("norm", x.shape(), axes, keep);
  const Array input = kernel::cast(x.array(), promote(x.dtype(), DType::float32));
  const Array y =
      kernel::map<formula::Sqrt>(shapes.count == 1 ? kernel::map<formula::Square>(input)
                                                   : shapes.of(Reduction::sum_of_squares, input));
  return record(
      y.view(shapes.result), std::tie(x),
      [shapes, input = Saved(input), y = Saved(y)](const Array& dy, Gradient* dx) {
        const Array ratio = kernel::map<formula::Divide>(kernel::reshape(dy, shapes.kept), *y);
        *dx += kernel::map<formula::Multiply>(*input, kernel::map<formula::Where>(*y, ratio, 0));
      });
}

Tensor max(const Tensor& x, const Axes& axes, bool keep) {
  return extreme("max", Reduction::max, x, axes, keep);
}

Tensor min(const Tensor& x, const Axes& axes, bool keep) {
  return extreme("min", Reduction::min, x, axes, keep);
}

Tensor any(const Tensor& x, const Axes& axes, bool keep) { return sum(x != 0, axes, keep) > 0; }
Tensor all(const Tensor& x, const Axes& axes, bool keep) { return sum(x == 0, axes, keep) == 0; }

Tensor cumsum(const Tensor& x, int axis) {
  axis = resolve_axis("cumsum", axis, x.shape());
  return record(kernel::prefix_sum(summable(x).array(), axis), std::tie(x),
                [axis](const Array& dy, Gradient* dx) {
                  const Array reversed = flip(Tensor(dy), axis).array();
                  *dx += flip(Tensor(kernel::prefix_sum(reversed, axis)), axis).array();
                });
}

bool allclose(const Tensor& a, const Tensor& b, double relative, double absolute) {
  if (a.shape() != b.shape()) return false;
  const NoGrad no_grad;
  const Tensor x = cast(a, DType::float64);
  const Tensor y = cast(copy_to(a.device(), b), DType::float64);
  return all((x == y) | (isfinite(y) & (abs(x - y) <= absolute + relative * abs(y)))).item<bool>();
}

}  // namespace ferry
