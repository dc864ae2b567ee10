#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/normalize.h>

namespace ferry {
namespace {

using kernel::map;

Array row_means(Reduction kind, const Array& x) {
  return map<formula::Divide>(kernel::reduce(kind, x, x.rank() - 1, x.rank()), x.size(-1));
}

Tensor standardize(const Tensor& x, double eps) {
  const Array y = map<formula::Subtract>(x.array(), row_means(Reduction::sum, x.array()));
  const Array scale =
      map<formula::Rsqrt>(map<formula::Add>(row_means(Reduction::sum_of_squares, y), eps));
  kernel::map_into<formula::Multiply>({&y}, y, scale);
  return record(y, std::tie(x), [y = Saved(y), scale](const Array& dy, Gradient* dx) {
    *dx += map<formula::StandardizeGradient>(
        dy, *y, scale, row_means(Reduction::sum, dy),
        row_means(Reduction::sum, map<formula::Multiply>(dy, *y)));
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  check_floating("layer_norm", "the input", x);
  const Index width = x.shape()[resolve_axis("layer_norm", -1, x.shape())];
  for (const Tensor* affine : {&weight, &bias}) {
    if (!affine->defined()) continue;
    const std::string_view name = affine == &weight ? "the weight" : "the bias";
    check_alike("layer_norm", "the input", x, name, *affine);
    if (affine->shape() != Shape{width}) {
      fail("layer_norm: the input's last axis must match ", name, ", but the shapes are ",
           x.shape(), " and ", affine->shape());
    }
  }
  Tensor y = standardize(x, eps);
  if (weight.defined()) y *= weight;
  if (bias.defined()) y += bias;
  return y;
}

}  // namespace ferry
