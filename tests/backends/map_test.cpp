#include "conformance.h"

namespace ferry::test {
namespace {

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

TEST_CASE("exp, sigmoid, log and pow are right to the last bits or so of float32") {
  for_each_device([](Device device) {
    const auto worst_error = [](const Tensor& x, const std::function<Tensor(const Tensor&)>& f) {
      const Tensor exact = f(cast(x, DType::float64));
      return max(abs(f(x) / exact - 1)).item() / std::numeric_limits<float>::epsilon();
    };
    const Tensor exponents = uniform({20'000}, -86, 88.7, {.device = device});
    const Tensor near_one = uniform({20'000}, 0.5, 2, {.device = device}) + 1e-4;
    CHECK(worst_error(exponents, exp) < 2);
    CHECK(worst_error(-exponents * 0.98, sigmoid) < 3);
    CHECK(worst_error(exponents / 20, sigmoid) < 3);
    CHECK(worst_error(exp(exponents), log) < 2);
    CHECK(worst_error(masked_fill(near_one, near_one == 1, 2), log) < 2);
    CHECK(worst_error(exp(exponents / 4), log1p) < 2);
    CHECK(worst_error(exponents / 100, log1p) < 2);
    CHECK(worst_error(near_one, [](const Tensor& x) { return pow(x, 100); }) < 4);
  });
  const Tensor bases = tensor<float>({2, -3, 10, 0.25});
  CHECK(same(pow(bases, tensor<float>({24, 5, 7, -1.5})), {16'777'216, -243, 10'000'000, 8}));
}

TEST_CASE("a long range has every number") {
  for_each_device([](Device device) {
    for (const Index count : {2048, 2049, 4096, 70'001}) {
      for (const Index step : {1, -7}) {
        std::vector<Index> expected(count);
        for (Index i = 0; i < count; ++i) expected[i] = 5 + i * step;
        CHECK(arange(5, 5 + count * step, step, device).to_vector<Index>() == expected);
      }
    }
  });
}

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
  const auto on_floats =
      formula::All::table([]<class F>() { return formula::DefinedOn<F, float>; });
  for_shapes(floating_dtypes, 8, 0, {}, [&](const Shape& shape, const TensorOptions& options) {
    for (int position = 0; position < std::ssize(formulas); ++position) {
      if (!on_floats[position]) continue;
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

TEST_CASE("a large cat along an inner axis keeps each part, however they are laid out") {
  for_each_device([](Device device) {
    for (const DType dtype : {DType::float32, DType::int64}) {
      const auto part = [&](const Shape& shape) {
        return cast(randint(shape, 0, 999, device), dtype);
      };
      const Tensor wide = part({30, 20, 300});
      for (const Tensor& other :
           {part({30, 20, 129}), slice(wide, 2, 7, 200), part({30, 20, 1}),
            broadcast_to(part({140}), {30, 20, 140}), transpose(part({20, 30, 150}), 0, 1)}) {
        const Tensor joined = cat({wide, other, part({30, 20, 0}), wide}, 2);
        CHECK(same(slice(joined, 2, 0, 300), wide));
        CHECK(same(slice(joined, 2, 300, -300), other));
        CHECK(same(slice(joined, 2, -300), wide));
      }
    }
  });
}

}  // namespace
}  // namespace ferry::test
