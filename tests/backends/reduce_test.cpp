#include "conformance.h"

namespace ferry::test {
namespace {

TEST_CASE("reductions and running sums") {
  const std::vector<Shape> large{{100'003}, {700, 130}, {700, 130}, {3, 20'000}, {20'000, 3}};
  for_shapes(all_dtypes, 40, 1, large, [](const Shape& shape, const TensorOptions& options) {
    const Sample x = coin() ? Sample(shape, options) : with_specials(shape, options);
    const int axis = pick_axis(shape);
    INFO("axis ", axis);
    const DType wide = promote(options.dtype, DType::int64);
    const double slack = 4 * std::sqrt(static_cast<double>(shape[axis]));
    const auto folded = [&](double start, double (*fold)(double, double)) {
      return by_lines(x.values, shape, axis, 1, [&](const Values& line) {
        return Values{std::accumulate(line.begin(), line.end(), start, fold)};
      });
    };
    const Shape reduced = shape.without(axis);
    CHECK(holds(sum(x.tensor, axis), reduced, wide, folded(0, plain<std::plus<>>), slack));
    CHECK(holds(sum(x.tensor), {}, wide, {total(x.values)}, 4 * std::sqrt(shape.count())));
    if (shape[axis] > 0) {
      CHECK(holds(max(x.tensor, axis), reduced, options.dtype, folded(-inf, larger), 0));
      CHECK(holds(min(x.tensor, axis), reduced, options.dtype, folded(inf, smaller), 0));
    }
    if (options.dtype != DType::boolean) {
      CHECK(
          holds(Tensor(kernel::reduce(Reduction::sum_of_squares, x.tensor.array(), axis, axis + 1)),
                shape.with(axis, 1), options.dtype,
                folded(0, [](double sum, double value) { return sum + value * value; }), 4));
    }
    const Values running = by_lines(x.values, shape, axis, shape[axis], [](Values line) {
      std::partial_sum(line.begin(), line.end(), line.begin());
      return line;
    });
    CHECK(holds(cumsum(x.tensor, axis), shape, wide, running, 4 * slack));
  });
}

TEST_CASE("a long float32 sum does not drift") {
  for_each_device([](Device device) {
    const Tensor tenths = full({1'000'000, 2}, 0.1, {.device = device});
    CHECK(near(mean(tenths), 0.1, 1e-5));
    CHECK(near(mean(tenths, 0), {0.1, 0.1}, 1e-5));
  });
}

TEST_CASE("softmax") {
  const std::vector<Shape> large{{40, 3001}, {3001, 40}};
  for_shapes(floating_dtypes, 60, 1, large, [](const Shape& shape, const TensorOptions& options) {
    const int axis = pick_axis(shape);
    const double centre = std::array{0, 0, 300, -300}[pick(0, 3)];
    INFO("axis ", axis, " around ", centre);
    Values values = pick_values(shape.count(), options.dtype, centre - 9, centre + 9);
    const Index hidden_in_ten = pick(0, 1) * pick(1, 10);
    for (double& value : values) value = pick(1, 10) <= hidden_in_ten ? -inf : value;
    const Sample x(values, shape, options);

    const auto normalizer = [&](Values line) {
      for (double& value : line) value = std::exp(value - centre);
      return Values{centre + std::log(total(line))};
    };
    Values expected = by_lines(values, shape, axis, shape[axis], [&](Values line) {
      const double shift = normalizer(line)[0];
      for (double& value : line) value = shift == -inf ? -inf : value - shift;
      return line;
    });
    CHECK(holds(log_softmax(x.tensor, axis), shape, options.dtype, expected, 2));
    for (double& value : expected) value = std::exp(value);
    CHECK(holds(softmax(x.tensor, axis), shape, options.dtype, expected));
    CHECK(holds(logsumexp(x.tensor, axis), shape.without(axis), options.dtype,
                by_lines(values, shape, axis, 1, normalizer)));
  });
}

TEST_CASE("softmax does not hide NaN") {
  for_each_device([](Device device) {
    for (const Index width : {1, 2, 8, 19, 70}) {
      for (const double rest : {0.0, -inf}) {
        const Tensor x = full({width}, rest, {.device = device});
        x[pick(0, width - 1)].assign(full({}, not_a_number));
        INFO(x);
        CHECK(all(isnan(softmax(x))).item<bool>());
        CHECK(all(isnan(log_softmax(x))).item<bool>());
        CHECK(std::isnan(logsumexp(x).item()));
      }
    }
  });
}

}  // namespace
}  // namespace ferry::test
