#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/dense.h>
#include <ferry/ops/normalize.h>

namespace ferry {
namespace {

using detail::dense;
using kernel::map;

Array row_means(const Array& x) {
  return map<formula::Divide>(kernel::reduce(Reduction::sum, x, 1, 2), x.size(1));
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
  const Array rows = kernel::as_rows(dense(x));
  const Shape column{rows.size(0), 1};
  const Normalization call{rows,
                           dense(weight),
                           dense(bias),
                           eps,
                           rows.empty_like(rows.shape()),
                           rows.empty_like(column),
                           rows.empty_like(column)};
  if (rows.count() > 0) rows.device().backend().normalize(call);
  const auto backward = [input = Saved(rows), gain = Saved(call.weight), mean = call.mean,
                         scale = call.scale, width](const Array& dresult, Gradient* dx,
                                                    Gradient* dweight, Gradient* dbias) {
    const Array dy = kernel::as_rows(dresult);
    const Array centred = map<formula::Subtract>(*input, mean);
    if (dweight)
      *dweight += kernel::sum_to(map<formula::Normalize>(centred, scale, dy, 0), {width});
    if (dbias) *dbias += kernel::sum_to(dy, {width});
    if (!dx) return;
    const Array before = gain->defined() ? map<formula::Multiply>(dy, *gain) : dy;
    *dx += map<formula::Normalize::Gradient>(before, centred, scale, row_means(before),
                                             row_means(map<formula::Multiply>(before, centred)))
               .view(dresult.shape());
  };
  return record(call.output.view(x.shape()), std::tie(x, weight, bias), backward);
}

}  // namespace ferry
