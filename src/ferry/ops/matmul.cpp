#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/index.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

/// Two matrices, or two equally long batches of them.
Tensor product(const Tensor& a, const Tensor& b) {
  return record(kernel::matmul(a.array(), b.array()), std::tie(a, b),
                [left = saved_for(b, a.array()), right = saved_for(a, b.array())](
                    const Array& dy, Gradient* da, Gradient* db) {
                  if (da) da->add_product(dy, right->transposed());
                  if (db) db->add_product(left->transposed(), dy);
                });
}

Shape batch_axes(const Tensor& x) { return Shape(std::span(x.shape().begin(), x.rank() - 2)); }

Shape matrices(Shape batch, Index rows, Index columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_alike("matmul", "a", a, "b", b);
  check_floating("matmul", "a", a);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    fail("matmul: the columns of a must match the rows of b, but the shapes are ", a.shape(),
         " and ", b.shape());
  }
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (b.rank() == 2) {
    return reshape(product(flatten(a, 0, -2), b), a.shape().with(a.rank() - 1, b.size(1)));
  }
  const Shape batch = broadcast_shapes("matmul", batch_axes(a), batch_axes(b));
  const auto batched = [&batch](const Tensor& x) {
    return flatten(broadcast_to(x, matrices(batch, x.size(-2), x.size(-1))), 0, -3);
  };
  return reshape(product(batched(a), batched(b)), matrices(batch, a.size(-2), b.size(-1)));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_alike("linear", "the input", x, "the weight", weight);
  check_floating("linear", "the input", x);
  if (weight.rank() != 2)
    fail("linear: the weight must be [outputs, inputs], not ", weight.shape());
  if (x.rank() == 0 || x.size(-1) != weight.size(1)) {
    fail("linear: the input must be [..., ", weight.size(1), "], not ", x.shape(),
         "; the weight is [outputs, inputs] = ", weight.shape());
  }
  if (bias.defined()) {
    check_alike("linear", "the input", x, "the bias", bias);
    check_shape("linear", "the bias", bias, {weight.size(0)});
  }
  if (const auto& source = x.looked_up();
      source && source->repeats_rows() && source->describes(x)) {
    const Tensor ids = reshape(source->copy_ids(), x.shape().without(x.rank() - 1));
    return lookup(linear(needs_graph(weight) ? source->used_rows() : source->table, weight, bias),
                  ids);
  }
  const Array rows = kernel::as_rows(x.array());
  Array y =
      kernel::matmul(rows, weight.array().transposed(), bias.defined() ? &bias.array() : nullptr);
  if (x.rank() != 2) y = y.view(x.shape().with(x.rank() - 1, weight.size(0)));
  return record(
      std::move(y), std::tie(x, weight, bias),
      [shape = x.shape(), rows = saved_for(weight, rows), weight = saved_for(x, weight.array())](
          const Array& dy, Gradient* dx, Gradient* dweight, Gradient* dbias) {
        const Array dy_rows = kernel::as_rows(dy);
        if (dx) *dx += kernel::matmul(dy_rows, *weight).view(shape);
        if (dweight) dweight->add_product(dy_rows.transposed(), *rows);
        if (dbias) *dbias += kernel::sum_to(dy_rows, {dy.size(-1)});
      });
}

}  // namespace ferry
