#include "conformance.h"

namespace ferry::test {
namespace {

TEST_CASE("top_k puts NaN first, and the earlier of equal values") {
  const std::vector<Shape> large{{30, 3001}, {3001, 30}};
  for_shapes(all_dtypes, 40, 1, large, [](const Shape& shape, const TensorOptions& options) {
    const Sample x = with_specials(shape, options);
    const int axis = pick_axis(shape);
    const Index k = pick(0, coin() ? std::min<Index>(shape[axis], 5) : shape[axis]);
    INFO("the top ", k, " along axis ", axis);
    const auto positions = [](const Values& line) {
      Values order(line.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](double i) {
        return std::isnan(line[i]) ? std::tuple(0, 0.0, i) : std::tuple(1, -line[i], i);
      });
      return order;
    };
    const auto best = [&](const Values& line) {
      Values sorted = positions(line);
      for (double& value : sorted) value = line[value];
      return sorted;
    };
    const auto [values, indices] = top_k(x.tensor, k, axis);
    const Shape result = shape.with(axis, k);
    CHECK(holds(indices, result, DType::int64, by_lines(x.values, shape, axis, k, positions), 0));
    CHECK(holds(values, result, options.dtype, by_lines(x.values, shape, axis, k, best), 0));
  });
}

TEST_CASE("gathering and scattering, by element and by slice") {
  const std::vector<Shape> large{{300, 257}, {300, 257}, {300, 257}};
  for_shapes(all_dtypes, 40, 1, large, [](const Shape& shape, const TensorOptions& options) {
    const int axis = pick_axis(shape);
    const Index count = pick(1, 9);
    const bool by_slice = coin();
    INFO("axis ", axis, " from ", count, by_slice ? " slices" : " elements");
    const Sample table(shape.with(axis, count), options);
    const Sample values(shape, options);
    const Sample ids(by_slice ? Shape{shape[axis]} : shape,
                     {coin() ? DType::int32 : DType::int64, options.device}, 0, count);

    Values gathered(shape.count());
    Values added = table.values;
    for_lines(shape, axis, [&](Index first, Index step, Index i) {
      for (Index j = 0; j < shape[axis]; ++j) {
        const Index at = first + j * step;
        const auto id = static_cast<Index>(ids.values[by_slice ? j : at]);
        const Index entry = (i / step * count + id) * step + i % step;
        gathered[at] = table.values[entry];
        added[entry] = rounded(added[entry] + values.values[at], options.dtype);
      }
    });
    CHECK(holds((by_slice ? index_select : gather)(table.tensor, axis, ids.tensor), shape,
                options.dtype, gathered, 0));
    if (options.dtype == DType::boolean) return;
    CHECK(holds((by_slice ? index_add : scatter_add)(table.tensor, axis, ids.tensor, values.tensor),
                table.tensor.shape(), options.dtype, added, 0));
  });
}

}  // namespace
}  // namespace ferry::test
