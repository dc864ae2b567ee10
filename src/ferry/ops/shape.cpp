#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/shape.h>

namespace ferry {
namespace {

/// `value` holds the elements of `x` in their order, in another shape.
Tensor reshaped(const Tensor& x, Array value) {
  return record(std::move(value), std::tie(x), [shape = x.shape()](const Array& dy, Gradient* dx) {
    *dx += kernel::reshape(dy, shape);
  });
}

/// The part of `x` that `view` picks. Its gradient is added to that part alone, so taking all T
/// steps of a sequence costs O(T).
template <class View>
Tensor part_of(const Tensor& x, View view) {
  return record(view(x.array()), std::tie(x),
                [view, shape = x.shape()](const Array& dy, Gradient* dx) {
                  const Array part = view(dx->buffer(dy, shape));
                  kernel::map_into<formula::Add>({&part}, part, dy);
                });
}

/// The axis of a result that has one more than `x`.
int resolve_new_axis(std::string_view op, int axis, const Tensor& x) {
  if (axis < -x.rank() - 1 || axis > x.rank()) {
    fail(op, ": the shape ", x.shape(), " has no place for a new axis ", axis);
  }
  return axis < 0 ? axis + x.rank() + 1 : axis;
}

/// Checks that the parts fit together, and brings them to one dtype.
std::vector<Tensor> joinable(std::string_view op, std::vector<Tensor> parts, int free_axis) {
  const Shape& shape = parts.front().shape();
  DType dtype = parts.front().dtype();
  for (const Tensor& part : parts) {
    check_same_device(op, "the first part", parts.front(), "another", part);
    Shape other = part.shape();
    if (free_axis >= 0 && free_axis < other.rank()) other[free_axis] = shape[free_axis];
    if (other != shape) fail(op, ": the shapes ", shape, " and ", part.shape(), " do not fit");
    dtype = promote(dtype, part.dtype());
  }
  for (Tensor& part : parts) {
    if (part.dtype() != dtype) part = cast(part, dtype);
  }
  return parts;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape resolved = shape;
  if (const auto* open = std::ranges::find(shape, -1); open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    if (std::ranges::count(shape, -1) > 1) fail("reshape: only one size in ", shape, " may be -1");
    const Index rest = checked_count(shape.with(axis, 1));
    if (rest == 0) fail("reshape: the -1 in ", shape, " could be any size");
    resolved[axis] = x.count() / rest;
  }
  if (checked_count(resolved) != x.count()) {
    fail("reshape: the shape ", x.shape(), " cannot become ", shape);
  }
  if (resolved == x.shape()) return x;
  Tensor result = reshaped(x, kernel::reshape(x.array(), resolved));
  if (x.looked_up() && !x.is_leaf() && result.requires_grad() == x.requires_grad() &&
      resolved.rank() > 0 && resolved.back() == x.size(-1)) {
    result.looked_up() = x.looked_up();
  }
  return result;
}

Tensor flatten(const Tensor& x, int first, int last) {
  if (x.rank() == 0) return reshape(x, {1});
  first = resolve_axis("flatten", first, x.shape());
  last = resolve_axis("flatten", last, x.shape());
  if (first > last) fail("flatten: axis ", first, " comes after axis ", last);
  Shape shape = x.shape().with(first, x.shape().count(first, last + 1));
  for (int axis = last; axis > first; --axis) shape = shape.without(axis);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, int axis) {
  axis = resolve_axis("squeeze", axis, x.shape());
  if (x.size(axis) != 1) fail("squeeze: axis ", axis, " of ", x.shape(), " does not have size 1");
  return record(x.array().select(axis, 0), std::tie(x),
                [axis](const Array& dy, Gradient* dx) { *dx += dy.unsqueeze(axis); });
}

Tensor unsqueeze(const Tensor& x, int axis) {
  axis = resolve_new_axis("unsqueeze", axis, x);
  return record(x.array().unsqueeze(axis), std::tie(x),
                [axis](const Array& dy, Gradient* dx) { *dx += dy.select(axis, 0); });
}

Tensor transpose(const Tensor& x, int a, int b) {
  a = resolve_axis("transpose", a, x.shape());
  b = resolve_axis("transpose", b, x.shape());
  if (a == b) return x;
  return record(x.array().transpose(a, b), std::tie(x),
                [a, b](const Array& dy, Gradient* dx) { *dx += dy.transpose(a, b); });
}

Tensor permute(const Tensor& x, const Shape& order) {
  Shape forward = order;
  Shape inverse = x.shape();
  unsigned seen = 0;
  for (int i = 0; i < order.rank(); ++i) {
    const int axis = resolve_axis("permute", static_cast<int>(order[i]), x.shape());
    forward[i] = axis;
    inverse[axis] = i;
    seen |= 1U << axis;
  }
  if (order.rank() != x.rank() || seen + 1 != 1U << x.rank()) {
    fail("permute: ", order, " does not name each axis of ", x.shape(), " once");
  }
  return record(x.array().permute(forward), std::tie(x),
                [inverse](const Array& dy, Gradient* dx) { *dx += dy.permute(inverse); });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  checked_count(shape);
  if (!broadcasts_to(x.shape(), shape)) {
    fail("broadcast_to: the shape ", x.shape(), " does not broadcast to ", shape);
  }
  return record(
      x.array().broadcast_to(shape), std::tie(x),
      [from = x.shape()](const Array& dy, Gradient* dx) { *dx += kernel::sum_to(dy, from); });
}

Tensor contiguous(const Tensor& x) { return x.array().is_contiguous() ? x : clone(x); }

Tensor flip(const Tensor& x, int axis) {
  const auto flipped = [axis = resolve_axis("flip", axis, x.shape())](const Array& array) {
    return kernel::copy(array.narrow(axis, array.size(axis) - 1, array.size(axis), -1));
  };
  return record(flipped(x.array()), std::tie(x),
                [flipped](const Array& dy, Gradient* dx) { *dx += flipped(dy); });
}

Tensor slice(const Tensor& x, int axis, Index start, Index stop, Index step) {
  axis = resolve_axis("slice", axis, x.shape());
  if (step < 1) fail("slice: the step must be positive, not ", step, "; flip reverses");
  const Index size = x.shape()[axis];
  const auto bounded = [size](Index at) {
    return std::clamp<Index>(at < 0 ? at + size : at, 0, size);
  };
  start = bounded(start);
  stop = bounded(stop);
  const Index length = stop > start ? (stop - start - 1) / step + 1 : 0;
  if (length == size) return x;
  return part_of(x, [=](const Array& whole) { return whole.narrow(axis, start, length, step); });
}

Tensor select(const Tensor& x, int axis, Index index) {
  axis = resolve_axis("select", axis, x.shape());
  const Index size = x.shape()[axis];
  if (index < -size || index >= size) {
    fail("select: there is no entry ", index, " along axis ", axis, " of ", x.shape());
  }
  if (size == 1) return squeeze(x, axis);
  if (index < 0) index += size;
  return part_of(x, [=](const Array& whole) { return whole.select(axis, index); });
}

Tensor Tensor::operator[](Index index) const { return select(*this, 0, index); }

Tensor cat(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) fail("cat: there are no parts");
  axis = resolve_axis("cat", axis, parts.front().shape());
  if (parts.size() == 1) return parts.front();
  const auto inputs = joinable("cat", parts, axis);
  std::vector<Array> arrays;
  std::vector<Index> sizes;
  arrays.reserve(inputs.size());
  sizes.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    arrays.push_back(input.array());
    sizes.push_back(input.shape()[axis]);
  }
  return record_many(kernel::cat(arrays, axis), inputs,
                     [axis, sizes = std::move(sizes)](const Array& dy, const Flow& flow) {
                       Index start = 0;
                       for (std::size_t i = 0; i < sizes.size(); start += sizes[i++]) {
                         if (auto* part = flow.input(i)) *part += dy.narrow(axis, start, sizes[i]);
                       }
                     });
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) fail("stack: there are no parts");
  axis = resolve_new_axis("stack", axis, parts.front());
  const auto inputs = joinable("stack", parts, -1);
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const Tensor& input : inputs) arrays.push_back(input.array().unsqueeze(axis));
  return record_many(kernel::cat(arrays, axis), inputs, [axis](const Array& dy, const Flow& flow) {
    for (Index i = 0; i < dy.size(axis); ++i) {
      if (auto* part = flow.input(i)) *part += dy.select(axis, i);
    }
  });
}

std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& sizes, int axis) {
  const Index total = x.shape()[resolve_axis("split", axis, x.shape())];
  std::vector<Tensor> pieces;
  pieces.reserve(sizes.size());
  Index start = 0;
  for (const Index size : sizes) {
    if (size < 0 || size > total - start) break;
    pieces.push_back(slice(x, axis, start, start + size));
    start += size;
  }
  if (pieces.size() != sizes.size() || start != total) {
    fail("split: the sizes do not add up to axis ", axis, " of ", x.shape());
  }
  return pieces;
}

std::vector<Tensor> split(const Tensor& x, Index size, int axis) {
  if (size < 1) fail("split: the size must be positive, not ", size);
  const Index total = x.shape()[resolve_axis("split", axis, x.shape())];
  std::vector<Index> sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return split(x, sizes, axis);
}

std::vector<Tensor> chunk(const Tensor& x, Index count, int axis) {
  const Index total = x.shape()[resolve_axis("chunk", axis, x.shape())];
  if (count < 1 || total % count != 0) {
    fail("chunk: axis ", axis, " of ", x.shape(), " does not divide into ", count,
         " equal pieces; split takes any sizes");
  }
  return split(x, std::vector<Index>(count, total / count), axis);
}

std::vector<Tensor> unbind(const Tensor& x, int axis) {
  std::vector<Tensor> entries(x.shape()[resolve_axis("unbind", axis, x.shape())]);
  for (Index i = 0; i < std::ssize(entries); ++i) entries[i] = select(x, axis, i);
  return entries;
}

}  // namespace ferry
