#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/create.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

/// The first id that is neither in [0, count) nor `ignored`.
std::optional<Index> stray_id(const Array& ids, Index count, std::optional<Index> ignored = {}) {
  if (const auto& known = ids.storage().id_range;
      known && known->highest < count &&
      (known->lowest >= 0 || (known->lowest == ignored && known->highest_negative == ignored))) {
    return {};
  }
  const Array host =
      kernel::contiguous(kernel::cast(kernel::transfer(ids, Device::cpu()), DType::int64));
  const std::span values(host.host_data<const Index>(), host.count());
  // The sign bit of this is set if any is out of range, and the loop vectorizes.
  std::uint64_t outside = 0;
  for (const std::uint64_t id : values) outside |= id | (count - 1 - id);
  if (static_cast<Index>(outside) >= 0) return {};
  for (const Index id : values) {
    if ((id < 0 || id >= count) && id != ignored) return id;
  }
  return {};
}

/// Checks ids into axis `axis` of `x`.
void check_ids(std::string_view op, const Tensor& x, int axis, const Tensor& ids) {
  check_same_device(op, "the source", x, "the id tensor", ids);
  check_id_range(op, ids, x.shape()[axis]);
}

/// A vector of ids as one id per element of a selection from `x`.
Array spread(const Array& ids, const Shape& from, int axis) {
  Shape line;
  for (int i = 0; i < from.rank(); ++i) line.push_back(i == axis ? ids.count() : 1);
  return kernel::reshape(ids, line).broadcast_to(from.with(axis, ids.count()));
}

Array spread_vector(std::string_view op, const Tensor& x, int axis, const Tensor& ids) {
  if (ids.rank() != 1) fail(op, ": the ids must be a vector, not ", ids.shape());
  check_ids(op, x, axis, ids);
  return spread(ids.array(), x.shape(), axis);
}

const Array& one_per_element(std::string_view op, const Tensor& x, int axis, const Tensor& ids) {
  if (ids.rank() != x.rank() || ids.shape().with(axis, x.shape()[axis]) != x.shape()) {
    fail(op, ": the shapes ", x.shape(), " and ", ids.shape(), " may differ only in axis ", axis);
  }
  check_ids(op, x, axis, ids);
  return ids.array();
}

Tensor gathered(const Tensor& x, int axis, const Array& ids, Array values) {
  return record(std::move(values), std::tie(x),
                [axis, shape = x.shape(), ids = Saved(ids)](const Array& dy, Gradient* dx) {
                  kernel::scatter_add(dx->buffer(dy, shape), axis, *ids, dy);
                });
}

Tensor gathered(const Tensor& x, int axis, const Array& ids) {
  return gathered(x, axis, ids, kernel::gather(x.array(), axis, ids));
}

Tensor scattered(std::string_view op, const Tensor& x, int axis, const Array& ids,
                 const Tensor& values) {
  check_alike(op, "x", x, "the values", values);
  check_shape(op, "the values", values, ids.shape());
  if (x.dtype() == DType::boolean) fail(op, ": not defined on bool");
  Array result = kernel::copy(x.array());
  kernel::scatter_add(result, axis, ids, values.array());
  return record(std::move(result), std::tie(x, values),
                [axis, ids = Saved(ids)](const Array& dy, Gradient* dx, Gradient* dvalues) {
                  if (dx) *dx += dy;
                  if (dvalues) *dvalues += kernel::gather(dy, axis, *ids);
                });
}

/// The same table, but no gradient reaches `row` through it.
Tensor with_fixed_row(const Tensor& table, std::optional<Index> row) {
  if (!row || *row < 0 || *row >= table.size(0)) return table;
  return record(table.array(), std::tie(table), [row = *row](const Array& dy, Gradient* dtable) {
    Array others = kernel::copy(dy);
    kernel::copy_into(others.select(0, row), 0);
    *dtable += std::move(others);
  });
}

Tensor comparable(const Tensor& x) { return cast(x, promote(x.dtype(), DType::int32)); }

Tensor position_of_largest(std::string_view op, const Tensor& x, int axis) {
  if (x.shape()[resolve_axis(op, axis, x.shape())] == 0) {
    fail(op, ": there is nothing to choose from in the shape ", x.shape());
  }
  const NoGrad no_grad;
  return squeeze(top_k(x, 1, axis).indices, axis);
}

}  // namespace

void check_id_range(std::string_view op, const Tensor& ids, Index count) {
  if (!is_integer(ids.dtype())) fail(op, ": ids must be integers, not ", ids.dtype());
  if (const auto id = stray_id(ids.array(), count)) {
    fail(op, ": the id ", *id, " is out of range for ", count, " entries");
  }
}

Tensor checked_classes(std::string_view op, const Tensor& targets, Index count,
                       std::optional<Index> ignored) {
  if (!is_integer(targets.dtype())) {
    fail(op, ": the targets must be integers, not ", targets.dtype());
  }
  if (const auto id = stray_id(targets.array(), count, ignored)) {
    fail(op, ": the target ", *id, " is out of range for ", count, " classes",
         *id < 0 && !ignored ? text_of("; if it is padding, pass {.ignore = ", *id, "}") : "");
  }
  if (!ignored) return targets;
  Tensor safe = masked_fill(targets, targets == *ignored, 0);
  safe.array().storage().id_range = IdRange{0, std::max<Index>(0, count - 1)};
  return safe;
}

Array sum_by_id(const Array& rows, const Array& ids, Index count) {
  Array sums = kernel::zeros_like(rows, {count, rows.size(1)});
  kernel::scatter_add(sums, 0, spread(ids, sums.shape(), 0), rows);
  return sums;
}

Tensor LookedUp::used_rows() const {
  const Array ones = kernel::full({ids.count(), 1}, 1, table.dtype(), table.device());
  return masked_fill(table, Tensor(sum_by_id(ones, ids.array(), table.size(0))) == 0, 0);
}

Tensor LookedUp::copy_ids(const Tensor& positions) const {
  Tensor copy =
      positions.defined() ? index_select(flatten(ids), 0, positions) : clone(flatten(ids));
  copy.array().storage().id_range = IdRange{0, std::max<Index>(0, table.size(0) - 1)};
  return copy;
}

Tensor lookup(const Tensor& table, const Tensor& ids, std::optional<Index> padding) {
  if (table.rank() != 2) fail("lookup: the table must be a matrix, not ", table.shape());
  check_same_device("lookup", "the table", table, "the id tensor", ids);
  check_id_range("lookup", ids, table.size(0));
  Array rows = kernel::take_rows(table.array(), ids.array(),
                                 ids.shape().with_new(ids.rank(), table.size(1)));
  Tensor result =
      record(std::move(rows), std::tie(table),
             [padding, shape = table.shape(), ids = saved_for(table, ids.array())](
                 const Array& dy, Gradient* dtable) {
               Array drows = kernel::as_rows(dy);
               if (padding) {
                 const Tensor column(kernel::reshape(*ids, {ids->count(), 1}));
                 drows = masked_fill(Tensor(drows), column == *padding, 0).array();
               }
               kernel::scatter_add(dtable->buffer(dy, shape), 0, spread(*ids, shape, 0), drows);
             });
  const bool is_alphabet = NoGrad::active() && table.size(0) <= LookedUp::longest_alphabet;
  if (is_alphabet || LookedUp::repeats_rows(table, ids)) {
    result.looked_up() = autograd::make_cached<LookedUp>(
        result.requires_grad() ? with_fixed_row(table, padding) : table.detach(), ids,
        result.array());
  }
  return result;
}

Tensor index_select(const Tensor& x, int axis, const Tensor& ids) {
  axis = resolve_axis("index_select", axis, x.shape());
  return gathered(x, axis, spread_vector("index_select", x, axis, ids));
}

Tensor index_add(const Tensor& x, int axis, const Tensor& ids, const Tensor& values) {
  axis = resolve_axis("index_add", axis, x.shape());
  return scattered("index_add", x, axis, spread_vector("index_add", x, axis, ids), values);
}

Tensor gather(const Tensor& x, int axis, const Tensor& ids) {
  axis = resolve_axis("gather", axis, x.shape());
  return gathered(x, axis, one_per_element("gather", x, axis, ids));
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& ids, const Tensor& values) {
  axis = resolve_axis("scatter_add", axis, x.shape());
  return scattered("scatter_add", x, axis, one_per_element("scatter_add", x, axis, ids), values);
}

Tensor one_hot(const Tensor& ids, Index classes) {
  check_id_range("one_hot", ids, classes);
  const Array column = ids.array().unsqueeze(ids.rank());
  const Array result =
      kernel::full(column.shape().with(ids.rank(), classes), 0, DType::float32, ids.device());
  kernel::scatter_add(result, ids.rank(), column,
                      kernel::full(column.shape(), 1, DType::float32, ids.device()));
  return Tensor(result);
}

TopK top_k(const Tensor& x, Index k, int axis) {
  axis = resolve_axis("top_k", axis, x.shape());
  if (k < 0 || k > x.shape()[axis]) {
    fail("top_k: cannot take ", k, " along axis ", axis, " of ", x.shape());
  }
  const int last = x.rank() - 1;
  const auto [values, positions] = kernel::top_k(comparable(x).array().transpose(axis, last), k);
  const Array ids = positions.transpose(axis, last);
  return {gathered(x, axis, ids, kernel::cast(values.transpose(axis, last), x.dtype())),
          Tensor(ids)};
}

Tensor argmax(const Tensor& x, int axis) { return position_of_largest("argmax", x, axis); }

Tensor argmin(const Tensor& x, int axis) {
  // For integers, -1 - x reverses the order without overflowing.
  const Tensor reversed = (is_floating(x.dtype()) ? 0 : -1) - comparable(x.detach());
  return position_of_largest("argmin", reversed, axis);
}

}  // namespace ferry
