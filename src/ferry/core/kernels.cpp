#include <ferry/core/kernels.h>
#include <ferry/core/map_batch.h>

#include <algorithm>

namespace ferry::kernel {
namespace {

Backend& backend_of(const Array& array) { return array.device().backend(); }

/// [outer, middle, inner], where the middle is the axes [first, last).
Shape folded(const Shape& shape, int first, int last) {
  return {shape.count(0, first), shape.count(first, last), shape.count(last)};
}

/// Contiguous, in another shape.
Array dense(const Array& array, const Shape& shape) {
  return array.is_contiguous() ? array.view(shape) : copy(array).view(shape);
}

Array dense_rows(const Array& array) {
  return dense(array, {array.shape().count(0, array.rank() - 1), array.size(-1)});
}

Array fold(const Array& array, int axis) {
  return dense(array, folded(array.shape(), axis, axis + 1));
}

/// As `fold`, but ids that are broadcast along all other axes stay so: whole rows are then copied.
Array fold_ids(const Array& ids, int axis) {
  Array line = ids;
  for (int other = 0; other < ids.rank(); ++other) {
    if (other != axis && ids.stride(other) == 0) line = line.narrow(other, 0, 1);
  }
  if (line.count() != ids.size(axis))
    return reshape(cast(ids, DType::int64), folded(ids.shape(), axis, axis + 1));
  return reshape(cast(line, DType::int64), {1, line.count(), 1})
      .broadcast_to(folded(ids.shape(), axis, axis + 1));
}

/// Whether BLAS can take it as it is, plain or transposed.
bool is_blas_matrix(const Array& m) {
  const auto dense_along = [&m](int inner, int outer) {
    return (m.size(inner) == 1 || m.stride(inner) == 1) &&
           (m.size(outer) == 1 || m.stride(outer) >= m.size(inner));
  };
  return dense_along(-1, -2) || dense_along(-2, -1);
}

}  // namespace

void run(const Map& call) {
  const Array& output = *call.outputs.front();
  if (output.count() == 0) return;
  backend_of(output).map(
      {call.formula, promote(call.compute, DType::int32), call.outputs, call.inputs});
}

void copy_into(const Array& target, const Operand& source) {
  // In the wider dtype, so that 0.5 becomes true and not 0.
  const DType from = source.array ? source.array->dtype() : source.constant.dtype();
  const DType compute = target.dtype() == DType::boolean ? from : target.dtype();
  run({formula::All::position_of<formula::Copy>(), compute, std::array{&target}, {&source, 1}});
}

Array full(const Shape& shape, Scalar value, DType dtype, Device device) {
  Array array = Array::empty(shape, dtype, device);
  copy_into(array, value);
  if (is_integer(dtype)) array.storage().id_range = IdRange{value.as<Index>(), value.as<Index>()};
  return array;
}

Array copy(const Array& array) {
  Array result = map<formula::Copy>(array);
  result.storage().id_range = array.storage().id_range;
  return result;
}

Array cast(const Array& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Array result = Array::empty(array.shape(), dtype, array.device());
  copy_into(result, array);
  if (dtype == DType::int64) result.storage().id_range = array.storage().id_range;
  return result;
}

Array contiguous(const Array& array) { return array.is_contiguous() ? array : copy(array); }

Array reshape(const Array& array, const Shape& shape) {
  return !array.is_contiguous() && array.shape() == shape ? array : dense(array, shape);
}

Array as_rows(const Array& array) {
  if (array.rank() == 2) return array;
  return reshape(array, {array.shape().count(0, array.rank() - 1), array.size(-1)});
}

std::optional<IdRange> joint_id_range(std::span<const Array> parts) {
  std::optional<IdRange> joint = parts.front().storage().id_range;
  for (const Array& part : parts) {
    const auto& range = part.storage().id_range;
    if (!range) return {};
    joint = {std::min(joint->lowest, range->lowest), std::max(joint->highest, range->highest),
             std::max(joint->highest_negative, range->highest_negative)};
  }
  return joint;
}

Array cat(std::span<const Array> parts, int axis) {
  if (parts.size() == 1) return parts.front();
  Index total = 0;
  for (const Array& part : parts) total += part.size(axis);
  Array result = parts.front().empty_like(parts.front().shape().with(axis, total));
  // Collecting the copies only pays where it saves launches, or passes over much memory.
  std::optional<MapBatch> batch;
  if (result.device().is_host() ? axis > 0 && result.bytes() > 1 << 20 : parts.size() > 2)
    batch.emplace();
  Index start = 0;
  for (const Array& part : parts) {
    const Array place = result.narrow(axis, start, part.size(axis));
    batch ? batch->add<formula::Copy>({&place}, part) : copy_into(place, part);
    start += part.size(axis);
  }
  if (batch) batch->run();
  result.storage().id_range = joint_id_range(parts);
  return result;
}

void gemm(const Gemm& call) {
  const auto& [a, b, c, bias, accumulate] = call;
  if (c.count() == 0) return;
  if (a.size(-1) == 0) {
    if (!accumulate) copy_into(c, bias ? Operand(*bias) : Operand(0));
  } else if (!is_blas_matrix(a)) {
    gemm({copy(a), b, c, bias, accumulate});
  } else if (!is_blas_matrix(b)) {
    gemm({a, copy(b), c, bias, accumulate});
  } else if (bias && !bias->is_contiguous()) {
    const Array dense = copy(*bias);
    gemm({a, b, c, &dense, accumulate});
  } else {
    backend_of(c).gemm(call);
  }
}

Array matmul(const Array& a, const Array& b, const Array* bias) {
  Array c = a.empty_like(a.shape().with(a.rank() - 1, b.size(-1)));
  gemm({a, b, c, bias});
  return c;
}

Array reduce(Reduction kind, const Array& array, int first, int last) {
  Shape kept = array.shape();
  for (int axis = first; axis < last; ++axis) kept[axis] = 1;
  if (array.count() == 0) return zeros_like(array, kept);
  Array result = array.empty_like(kept);
  backend_of(array).reduce(kind, dense(array, folded(array.shape(), first, last)),
                           result.view(folded(kept, first, last)));
  return result;
}

Array reduce_to(Reduction kind, const Array& array, const Shape& shape) {
  if (array.shape() == shape) return array;
  const int added = array.rank() - shape.rank();
  const auto goes = [&](int axis) { return axis < added || shape[axis - added] == 1; };
  Array result = array;
  for (int first = 0; first < array.rank(); ++first) {
    int last = first;
    while (last < array.rank() && goes(last)) ++last;
    if (result.shape().count(first, last) != 1) {
      result = reduce(kind, result, first, last);
      if (kind == Reduction::sum_of_squares) kind = Reduction::sum;
    }
    first = last;
  }
  return reshape(result, shape);
}

Array prefix_sum(const Array& array, int axis) {
  Array result = array.empty_like(array.shape());
  if (array.count() > 0) backend_of(array).prefix_sum(fold(array, axis), fold(result, axis));
  return result;
}

Array gather(const Array& source, int axis, const Array& ids) {
  Array result = source.empty_like(ids.shape());
  if (result.count() == 0) return result;
  backend_of(source).gather(fold(source, axis), fold_ids(ids, axis), fold(result, axis));
  result.storage().id_range = source.storage().id_range;
  return result;
}

Array take_rows(const Array& matrix, const Array& ids, const Shape& shape) {
  if (ids.dtype() != DType::int64) return take_rows(matrix, cast(ids, DType::int64), shape);
  if (!ids.is_contiguous()) return take_rows(matrix, copy(ids), shape);
  Array result = matrix.empty_like(shape);
  if (result.count() == 0) return result;
  const Shape grid{1, ids.count(), matrix.size(1)};
  backend_of(matrix).gather(fold(matrix, 0), ids.restrided(grid, {0, 1, 0}), result.view(grid));
  result.storage().id_range = matrix.storage().id_range;
  return result;
}

void scatter_add(const Array& target, int axis, const Array& ids, const Array& values) {
  if (values.count() == 0) return;
  backend_of(target).scatter_add(fold(target, axis), fold_ids(ids, axis), fold(values, axis));
  target.storage().id_range.reset();
}

Array softmax(Softmax kind, const Array& array) {
  const Shape& shape = array.shape();
  const Shape out = kind == Softmax::log_normalizer ? shape.with(shape.rank() - 1, 1) : shape;
  if (array.count() == 0) return full(out, -INFINITY, array.dtype(), array.device());
  Array result = array.empty_like(out);
  backend_of(array).softmax(kind, dense_rows(array), as_rows(result));
  return result;
}

std::pair<Array, Array> top_k(const Array& array, Index k) {
  Array values = array.empty_like(array.shape().with(array.rank() - 1, k));
  Array positions = Array::empty(values.shape(), DType::int64, array.device());
  if (values.count() > 0) {
    array.rank() == 2 && array.is_contiguous()
        ? backend_of(array).top_k(array, values, positions)
        : backend_of(array).top_k(dense_rows(array), as_rows(values), as_rows(positions));
    positions.storage().id_range = IdRange{0, array.size(-1) - 1};
  }
  return {std::move(values), std::move(positions)};
}

Array uniform(std::uint64_t key, const Shape& shape, DType dtype, Device device) {
  Array result = Array::empty(shape, dtype, device);
  if (result.count() > 0) device.backend().uniform(key, result);
  return result;
}

}  // namespace ferry::kernel
