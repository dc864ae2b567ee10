// Every family of kernels, on every device present, against plain loops in double.
#include <ferry/core/kernels.h>

#include "inputs.h"

namespace ferry::test {
namespace {

double tolerance_of(DType dtype) { return dtype == DType::float32 ? 3e-6 : 1e-13; }

Verdict holds(const Tensor& actual, const Shape& shape, DType dtype, const Values& expected,
              double slack = 1) {
  if (actual.shape() != shape || actual.dtype() != dtype) {
    return {text_of(actual.dtype(), ' ', actual.shape(), ", expected ", dtype, ' ', shape)};
  }
  return near(actual.to_vector<double>(), expected, slack * tolerance_of(dtype));
}

/// Calls `body` for every device and dtype with random shapes, and then with the given ones, which
/// are large enough to be split among threads.
void for_shapes(std::span<const DType> dtypes, int rounds, int least_rank,
                const std::vector<Shape>& large,
                const std::function<void(const Shape&, const TensorOptions&)>& body) {
  for_each_device([&](Device device) {
    for (const DType dtype : dtypes) {
      for (int round = 0; round < rounds + std::ssize(large); ++round) {
        const Shape shape = round < rounds ? pick_shape(least_rank) : large[round - rounds];
        INFO(text_of(dtype), " ", shape, " in round ", round);
        body(shape, {dtype, device});
      }
    }
  });
}

/// Calls `line(first, step, i)` for the i-th line of elements along `axis`.
void for_lines(const Shape& shape, int axis, const std::function<void(Index, Index, Index)>& line) {
  const Index inner = shape.count(axis + 1);
  for (Index i = 0; i < shape.count(0, axis) * inner; ++i) {
    line(i / inner * shape[axis] * inner + i % inner, inner, i);
  }
}

/// Replaces each line along `axis` with what `rule` makes of it, which has `length` elements.
Values by_lines(const Values& values, const Shape& shape, int axis, Index length,
                const std::function<Values(Values)>& rule) {
  Values result(shape.with(axis, length).count());
  for_lines(shape, axis, [&](Index first, Index step, Index i) {
    Values line(shape[axis]);
    for (Index j = 0; j < shape[axis]; ++j) line[j] = values[first + j * step];
    line = rule(line);
    for (Index j = 0; j < length; ++j) result[(i / step * length + j) * step + i % step] = line[j];
  });
  return result;
}

double total(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }

int pick_axis(const Shape& shape) { return static_cast<int>(pick(0, shape.rank() - 1)); }

/// Random values with a few infinities and NaNs, where the dtype has them.
Sample with_specials(const Shape& shape, const TensorOptions& options) {
  Values values = pick_values(shape.count(), options.dtype);
  for (const double special : {inf, -inf, not_a_number}) {
    if (is_floating(options.dtype) && !values.empty() && coin()) {
      values[pick(0, shape.count() - 1)] = special;
    }
  }
  return {values, shape, options};
}

TEST_CASE("copies, casts and transfers keep the values in any layout") {
  for_shapes(all_dtypes, 25, 0, {{301, 257}}, [](const Shape& shape, const TensorOptions& options) {
    const Sample x(shape, options);
    CHECK(holds(x.tensor, shape, options.dtype, x.values, 0));
    for (const Device other : Device::all()) {
      CHECK(holds(copy_to(other, x.tensor), shape, options.dtype, x.values, 0));
    }
    for (const DType dtype : all_dtypes) {
      Values expected = x.values;
      for (double& value : expected) value = rounded(value, dtype);
      CHECK(holds(cast(x.tensor, dtype), shape, dtype, expected, 0));
    }
    if (shape.rank() > 0) {
      const int axis = pick_axis(shape);
      const auto reversed = [](const Values& line) { return Values(line.rbegin(), line.rend()); };
      CHECK(holds(flip(x.tensor, axis), shape, options.dtype,
                  by_lines(x.values, shape, axis, shape[axis], reversed), 0));
    }
    const Sample source(pick_part(shape), options);
    x.tensor.assign(source.tensor);
    CHECK(holds(x.tensor, shape, options.dtype, source.broadcast_to(shape), 0));
  });
}

TEST_CASE("a kernel writes nothing outside its output") {
  for_each_device([](Device device) {
    for (const DType dtype : all_dtypes) {
      for (Index width = 1; width <= 70; ++width) {
        const Tensor canvas = zeros({3, width + 2}, {dtype, device});
        slice(canvas, 1, 1, -1).assign(ones({width}, like(canvas)));
        Values expected(3 * (width + 2), 1);
        for (Index row = 0; row < 3; ++row) {
          expected[row * (width + 2)] = expected[row * (width + 2) + width + 1] = 0;
        }
        CHECK(holds(canvas, {3, width + 2}, dtype, expected, 0));
      }
    }
  });
}

TEST_CASE("int64 stays exact beyond 2^53") {
  for_each_device([](Device device) {
    constexpr Index big = (Index{1} << 60) + 1;
    const Tensor x = tensor<Index>({big, big + 1, -big}, device);
    CHECK((x + 2).to_vector<Index>() == std::vector{big + 2, big + 3, 2 - big});
    CHECK(same(x == big, {1, 0, 0}));
    CHECK(sum(x).item<Index>() == big + 1);
    CHECK(max(x).item<Index>() == big + 1);
    CHECK(argmax(x).item<Index>() == 1);
  });
}

struct Unary {
  const char* name;
  Tensor (*op)(const Tensor&);
  double (*reference)(double);
  bool keeps_integers = false;
  bool exact_near_zero = true;  ///< whether small results are right to their own last digits
};

const std::array unaries{
    Unary{"abs", abs, [](double x) { return std::abs(x); }, true},
    Unary{"sign", sign, [](double x) { return x > 0   ? 1.0
                                              : x < 0 ? -1
                                                      : 0; }, true},
    Unary{"floor", floor, [](double x) { return std::floor(x); }, true},
    Unary{"square", square, [](double x) { return x * x; }, true},
    Unary{"relu", relu, [](double x) { return larger(x, 0); }, true},
    Unary{"sqrt", sqrt, [](double x) { return std::sqrt(x); }},
    Unary{"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }},
    Unary{"exp", exp, [](double x) { return std::exp(x); }},
    Unary{"log", log, [](double x) { return std::log(x); }},
    Unary{"log1p", log1p, [](double x) { return std::log1p(x); }},
    Unary{"tanh", tanh, [](double x) { return std::tanh(x); }},
    Unary{"sigmoid", sigmoid, logistic},
    Unary{"silu", silu, [](double x) { return x * logistic(x); }},
    Unary{"softplus", softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
    Unary{"sin", sin, [](double x) { return std::sin(x); }, false, false},
    Unary{"cos", cos, [](double x) { return std::cos(x); }, false, false},
    Unary{"gelu", gelu, [](double x) { return x * (std::erfc(-x / std::sqrt(2)) / 2); }, false,
          false},
};

TEST_CASE("functions of one tensor") {
  for_shapes(all_dtypes, 12, 0, {{70'001}}, [](const Shape& shape, const TensorOptions& options) {
    const Sample x = with_specials(shape, options);
    for (const Unary& unary : unaries) {
      INFO(std::string(unary.name));
      Values expected = x.values;
      for (double& value : expected) value = unary.reference(value);
      const DType dtype = promote(options.dtype, unary.keeps_integers ? DType{} : DType::float32);
      CHECK(holds(unary.op(x.tensor), shape, dtype, expected));
    }
  });
}

/// Zeros, infinities, NaN, and magnitudes over the whole range of normal numbers.
Values extremes(DType dtype) {
  Values values{0, inf, not_a_number, 0.5, 1, 2, 3, 9, 17, 20, 50, 80, 87, 88.5, 89, 104, 700, 710};
  const int widest = dtype == DType::float32 ? 37 : 307;
  for (int power = -widest; power <= widest; power += std::abs(power) < 12 ? 1 : widest / 7) {
    values.push_back(1.7 * std::pow(10, power));
  }
  for (double& value : values) value = rounded(value, dtype);
  for (std::size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

/// Whether the relative error is small. Kernels may flush what is not a normal number to zero.
bool accurate(double actual, double exact, DType dtype, double slack = 1) {
  const double expected = rounded(exact, dtype);
  if (!std::isfinite(expected)) return static_cast<bool>(near(Values{actual}, Values{expected}));
  const double tiny = dtype == DType::float32 ? 1e-35 : 1e-304;
  return std::abs(actual - expected) <= slack * tolerance_of(dtype) * std::abs(expected) + tiny;
}

TEST_CASE("functions are right for huge, tiny and special values") {
  for_each_device([](Device device) {
    for (const DType dtype : floating_dtypes) {
      const Values x = extremes(dtype);
      const Tensor input = dense(x, {std::ssize(x)}, {dtype, device});
      for (const Unary& unary : unaries) {
        const Values y = unary.op(input).to_vector<double>();
        for (std::size_t i = 0; i < x.size(); ++i) {
          const double exact = unary.reference(x[i]);
          INFO(std::string(unary.name), " of ", text_of(dtype), " ", x[i], " is ", y[i], ", not ",
               exact);
          CHECK((accurate(y[i], exact, dtype) ||
                 (!unary.exact_near_zero && std::abs(y[i] - exact) <= tolerance_of(dtype))));
        }
      }
      const Values powers = pow(unsqueeze(input, 1), input).to_vector<double>();
      for (std::size_t i = 0; i < powers.size(); ++i) {
        const double base = x[i / x.size()], exponent = x[i % x.size()];
        INFO(text_of(dtype), " ", base, " to the power of ", exponent, " is ", powers[i]);
        CHECK(accurate(powers[i], std::pow(base, exponent), dtype, 4));
      }
    }
  });
}

struct Binary {
  const char* name;
  Tensor (*op)(const Term&, const Term&);
  double (*reference)(double, double);
  enum Result : std::uint8_t { promoted, real, truth } result = promoted;
};

template <class Operation>
double plain(double a, double b) {
  return Operation{}(a, b);
}

const std::array binaries{
    Binary{"+", operator+, plain<std::plus<>>},
    Binary{"-", operator-, plain<std::minus<>>},
    Binary{"*", operator*, plain<std::multiplies<>>},
    Binary{"maximum", maximum, larger},
    Binary{"minimum", minimum, smaller},
    Binary{"/", operator/, plain<std::divides<>>, Binary::real},
    Binary{"pow", pow, [](double a, double b) { return std::pow(a, b); }, Binary::real},
    Binary{"==", operator==, plain<std::equal_to<>>, Binary::truth},
    Binary{"!=", operator!=, plain<std::not_equal_to<>>, Binary::truth},
    Binary{"<", operator<, plain<std::less<>>, Binary::truth},
    Binary{"<=", operator<=, plain<std::less_equal<>>, Binary::truth},
    Binary{">", (operator>), plain<std::greater<>>, Binary::truth},
    Binary{">=", operator>=, plain<std::greater_equal<>>, Binary::truth},
};

TEST_CASE("functions of several tensors broadcast and promote") {
  for_shapes(all_dtypes, 25, 0, {{300, 257}}, [](const Shape& whole, const TensorOptions& options) {
    const DType other = coin() ? options.dtype : all_dtypes[pick(0, 4)];
    const Sample a = with_specials(coin() ? whole : pick_part(whole), options);
    const Sample b = with_specials(coin() ? whole : pick_part(whole), {other, options.device});
    const Shape shape = broadcast_shapes("test", a.tensor.shape(), b.tensor.shape());
    const Values left = a.broadcast_to(shape), right = b.broadcast_to(shape);
    const DType common = promote(options.dtype, other);
    for (const Binary& binary : binaries) {
      if (common == DType::boolean && binary.name == std::string("-")) continue;
      INFO(a.tensor.shape(), " ", std::string(binary.name), " ", text_of(other), " ",
           b.tensor.shape());
      const DType dtype = binary.result == Binary::truth  ? DType::boolean
                          : binary.result == Binary::real ? promote(common, DType::float32)
                                                          : common;
      Values expected(left.size());
      for (std::size_t i = 0; i < left.size(); ++i) {
        expected[i] = rounded(binary.reference(left[i], right[i]), dtype);
      }
      CHECK(holds(binary.op(a.tensor, b.tensor), shape, dtype, expected));
    }

    const Sample condition(pick_part(shape), {DType::boolean, options.device});
    Values chosen = condition.broadcast_to(shape);
    for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = chosen[i] != 0 ? left[i] : right[i];
    CHECK(holds(where(condition.tensor, a.tensor, b.tensor), shape, common, chosen, 0));
  });
}

/// A formula as the host computes it in double: the outputs for one set of inputs.
struct HostFormula {
  int inputs;
  Values (*evaluate)(const Values&);
};

TEST_CASE("every formula gives what its definition gives on the host") {
  const auto formulas = formula::All::table([]<class F>() {
    return HostFormula{formula::input_count<F>, [](const Values& in) {
                         const auto out = formula::evaluate<F>([&](int i) { return in[i]; });
                         return Values(out.begin(), out.end());
                       }};
  });
  for_shapes(floating_dtypes, 8, 0, {}, [&](const Shape& shape, const TensorOptions& options) {
    for (int position = 0; position < std::ssize(formulas); ++position) {
      INFO("formula ", position);
      const auto [input_count, evaluate] = formulas[position];
      std::vector<Sample> samples;
      std::vector<Operand> operands;
      std::vector<Values> inputs;
      samples.reserve(input_count);
      for (int i = 0; i < input_count; ++i) {
        const Sample& x =
            samples.emplace_back(coin() ? shape : pick_part(shape), options, 0.2, 0.9);
        operands.push_back(x.tensor.rank() == 0 && coin() ? Operand(x.values[0])
                                                          : Operand(x.tensor.array()));
        inputs.push_back(x.broadcast_to(shape));
      }
      std::vector<Values> expected(evaluate(Values(input_count, 0.5)).size());
      for (Index i = 0; i < shape.count(); ++i) {
        Values in(input_count);
        for (int j = 0; j < input_count; ++j) in[j] = inputs[j][i];
        const Values out = evaluate(in);
        for (std::size_t j = 0; j < out.size(); ++j) expected[j].push_back(out[j]);
      }
      Tensors results(expected.size());
      std::vector<const Array*> outputs;
      for (Tensor& result : results) {
        result = Sample(shape, options).tensor;
        outputs.push_back(&result.array());
      }
      kernel::run({position, options.dtype, outputs, operands});
      for (std::size_t j = 0; j < results.size(); ++j) {
        CHECK(holds(results[j], shape, options.dtype, expected[j]));
      }
    }
  });
}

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

struct Product {
  Index batch, rows, columns, depth;  ///< a batch of 0 stands for plain matrices

  Shape of(Index height, Index width) const {
    return batch == 0 ? Shape{height, width} : Shape{batch, height, width};
  }

  Values added_to(Values c, const Values& a, const Values& b) const {
    for (Index row = 0; row < std::max<Index>(batch, 1) * rows; ++row) {
      for (Index k = 0; k < depth; ++k) {
        const double* line = b.data() + (row / rows * depth + k) * columns;
        for (Index j = 0; j < columns; ++j) c[row * columns + j] += a[row * depth + k] * line[j];
      }
    }
    return c;
  }
};

void check_product(const Product& p, const TensorOptions& options) {
  const bool as_parameter = coin();
  const Index mode = pick(0, 2);
  const bool with_bias = mode == 1, accumulate = mode == 2;
  INFO(text_of(options.dtype), " ", p.of(p.rows, p.depth), " by ", p.of(p.depth, p.columns),
       ", mode ", mode);
  const auto operand = [&](Index height, Index width) {
    const bool flipped = coin();
    Tensor x = Sample(flipped ? p.of(width, height) : p.of(height, width), options, -1, 1).tensor;
    if (as_parameter) x = Parameter(x, false);
    return flipped ? transpose(x) : x;
  };
  const Tensor a = operand(p.rows, p.depth), b = operand(p.depth, p.columns);
  const Sample bias({p.columns}, options);

  // The second round would see whatever the first has cached.
  for (int round = 0; round < (as_parameter ? 2 : 1); ++round) {
    INFO("strides ", a.array().strides(), " and ", b.array().strides(), ", round ", round);
    const Shape shape = p.of(p.rows, p.columns);
    const Tensor canvas = full(p.of(p.rows, p.columns + pick(0, 1) * 3), not_a_number, options);
    const Tensor c = slice(canvas, -1, 0, p.columns);
    Values start = with_bias ? bias.broadcast_to(shape) : Values(shape.count());
    if (accumulate) {
      start = pick_values(shape.count(), options.dtype);
      c.assign(dense(start, shape, options));
    }
    kernel::gemm(
        {a.array(), b.array(), c.array(), with_bias ? &bias.tensor.array() : nullptr, accumulate});
    CHECK(holds(c, shape, options.dtype,
                p.added_to(start, a.to_vector<double>(), b.to_vector<double>()),
                1 + std::sqrt(p.depth)));
    CHECK(all(isnan(slice(canvas, -1, p.columns))).item<bool>());
    for (const Tensor& x : {a, b}) x.assign(rand(x.shape(), options));
  }
}

TEST_CASE("products of every size, layout and mode") {
  for_each_device([](Device device) {
    const auto size = [] { return pick(0, 40) == 0 ? 0 : pick(0, 5) == 0 ? 1 : pick_size(); };
    for (const DType dtype : floating_dtypes) {
      for (int round = 0; round < 200; ++round) {
        check_product({coin() ? 0 : pick(1, 3), size(), size(), size()}, {dtype, device});
      }
      for (const Product& large :
           {Product{0, 431, 67, 613}, Product{0, 1, 1031, 617}, Product{0, 5, 523, 1100},
            Product{0, 1031, 1, 617}, Product{0, 413, 1050, 9}, Product{0, 19, 21, 5003},
            Product{64, 1, 17, 256}, Product{64, 1, 256, 17}, Product{9, 50, 70, 65}}) {
        for (int round = 0; round < 2; ++round) check_product(large, {dtype, device});
      }
    }
  });
}

TEST_CASE("views of one parameter do not mistake each other's cached layouts") {
  for_each_device([](Device device) {
    const Parameter weight(randn({48, 48}, {.device = device}), false);
    Tensors views{weight, transpose(weight), reshape(weight, {24, 96}), slice(weight, 0, 0, 48, 2)};
    for (const int axis : {0, 1}) {
      for (const Tensor& part : chunk(weight, 2, axis)) {
        views.insert(views.end(), {part, transpose(part)});
      }
    }
    for (int round = 0; round < 60; ++round) {
      const Tensor& view = views[pick(0, std::ssize(views) - 1)];
      const Tensor x = randn({pick(1, 20), view.size(0)}, like(weight));
      CHECK(near(matmul(x, view), matmul(x, clone(view)), 1e-5));
      if (round % 10 == 9) weight[pick(0, 47)].assign(randn({48}));
    }
  });
}

/// One scan's outputs, and the gradients of all its inputs, from the given stream.
Tensors run_scan(Cell cell, Index hidden, Index batch, const TensorOptions& options,
                 const Generator& stream) {
  default_generator() = stream;
  const Index steps = pick(1, 5), inputs = pick(1, 5), gates = gate_count(cell) * hidden;
  std::vector<Index> lengths(batch, steps);
  if (coin()) std::ranges::generate(lengths, [&] { return pick(0, steps); });
  const Packing packing(steps, lengths, options.device);

  Tensors leaves;
  const auto leaf = [&](const Shape& shape, double bound, bool present = true) {
    if (!present) return Tensor();
    Tensor x = Sample(shape, options, -bound, bound).tensor;
    return leaves.emplace_back(coin() ? Tensor(Parameter(x)) : x.set_requires_grad());
  };
  const bool biased = coin(), reverse = coin();
  const Tensor rows = leaf({packing.starts().back(), inputs}, 1);
  const Tensor weight_ih = leaf({gates, inputs}, 1);
  const Tensor weight_hh = leaf({gates, hidden}, 1 / std::sqrt(hidden));
  const Tensor bias_ih = leaf({gates}, 1, biased), bias_hh = leaf({gates}, 1, biased);
  const RecurrentState initial{leaf({batch, hidden}, 1, coin()),
                               leaf({batch, hidden}, 1, cell == Cell::lstm && coin())};
  const auto forward = [&] {
    const auto [output, state] =
        recurrent(cell, rows, packing, {weight_ih, weight_hh, bias_ih, bias_hh}, initial, reverse);
    return cat({output, state.h, state.c.defined() ? state.c : state.h});
  };

  Tensors results{forward()};
  results[0].backward(Sample(results[0].shape(), options, -1, 1).tensor);
  for (const Tensor& x : leaves) results.push_back(x.grad());
  const NoGrad no_grad;
  weight_hh.assign(-weight_hh);
  results.push_back(forward());
  return results;
}

TEST_CASE("fused recurrent scans equal the composed default") {
  for_each_device([](Device device) {
    if (device == Device::sim()) return;  // it has no scan of its own, which makes it the oracle
    for (int round = 0; round < 200; ++round) {
      const Cell cell = std::array{Cell::lstm, Cell::gru, Cell::rnn}[round % 3];
      const DType dtype = round % 4 == 0 ? DType::float64 : DType::float32;
      const bool wide = round < 6;
      const Index hidden = wide ? pick(250, 400) : coin() ? pick(1, 20) : pick_size();
      const Index batch = wide || coin() ? pick(1, 3) : pick(1, 70);
      INFO("round ", round, ": ", gate_count(cell), " gates of ", hidden, ", batch ", batch);
      const Generator stream = default_generator();
      const Tensors fused = run_scan(cell, hidden, batch, {dtype, device}, stream);
      const Tensors composed = run_scan(cell, hidden, batch, {dtype, Device::sim()}, stream);
      for (std::size_t i = 0; i < fused.size(); ++i) {
        INFO("result ", i);
        CHECK(near(fused[i], composed[i], 20 * tolerance_of(dtype)));
      }
    }
  });
}

}  // namespace
}  // namespace ferry::test
