#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/normalize.h>

namespace ferry {
namespace {

using kernel::map;

Array row_means(Reduction kind, const Array& x) {
  return map<formula::Divide>(kernel::reduce(kind, x, x.rank() - 1, x.rank()), x.size(-1));
}

Operand value_or(const Array& array, int constant) {
  return array.defined() ? Operand(array) : Operand(constant);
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
  const Array centred = map<formula::Subtract>(x.array(), row_means(Reduction::sum, x.array()));
  const Array scale =
      map<formula::Rsqrt>(map<formula::Add>(row_means(Reduction::sum_of_squares, centred), eps));
  const Saved gain = weight.defined() ? weight.array() : Array();
  const Array shift = bias.defined() ? bias.array() : Array();
  return record(map<formula::Normalize>(centred, scale, value_or(*gain, 1), value_or(shift, 0)),
                std::tie(x, weight, bias),
                [centred, scale, gain, width](const Array& dy, Gradient* dx, Gradient* dweight,
                                              Gradient* dbias) {
                  if (dweight)
                    *dweight +=
                        kernel::sum_to(map<formula::Normalize>(centred, scale, dy, 0), {width});
                  if (dbias) *dbias += kernel::sum_to(dy, {width});
                  if (!dx) return;
                  const Array before = gain->defined() ? map<formula::Multiply>(dy, *gain) : dy;
                  *dx += map<formula::Normalize::Gradient>(
                      before, centred, scale, row_means(Reduction::sum, before),
                      row_means(Reduction::sum, map<formula::Multiply>(before, centred)));
                });
}

}  // namespace ferry
