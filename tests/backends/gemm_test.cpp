#include "conformance.h"

namespace ferry::test {
namespace {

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
            Product{0, 1030, 256, 70}, Product{64, 1, 17, 256}, Product{64, 1, 256, 17},
            Product{9, 50, 70, 65}}) {
        for (int round = 0; round < 2; ++round) check_product(large, {dtype, device});
      }
    }
  });
}

TEST_CASE("a weight's gradient has the columns that fill little of their packet") {
  for (const DType dtype : floating_dtypes) {
    for (const Index columns : {17, 50, 65, 100}) {
      const Tensor a = transpose(randn({200, 150}, {dtype})), b = randn({200, columns}, {dtype});
      const Tensor expected = matmul(contiguous(a), b);
      const Tensor c = matmul(a, b);
      CHECK(near(c, expected, 1e-4));
      kernel::gemm({.a = a.array(), .b = b.array(), .c = c.array(), .accumulate = true});
      CHECK(near(c, 2 * expected, 1e-4));
    }
  }
}

TEST_CASE("a weight's gradient is right however far apart its left operand's columns are") {
  for (const DType dtype : floating_dtypes) {
    for (const Index gap : {256, 768, 1024, 1203, 2101}) {
      for (const Index depth : {3, 277}) {
        const Tensor a = transpose(slice(randn({depth, gap}, {dtype}), 1, gap - 211));
        const Tensor b = randn({depth, 261}, {dtype});
        CHECK(near(matmul(a, b), matmul(contiguous(a), b), 1e-4));
      }
    }
  }
}

TEST_CASE("a product has the same bits whether or not its operand ends where its memory does") {
  const Tensor a = transpose(randn({160, 5}));
  const Tensor b = randn({160, 200});
  const Tensor memory = zeros({1 << 15});
  const auto from = [&](Index start) {
    const Tensor placed = reshape(slice(memory, 0, start, start + b.count()), b.shape());
    placed.assign(b);
    return matmul(a, placed);
  };
  CHECK(same(from(0), from(memory.count() - b.count())));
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

}  // namespace
}  // namespace ferry::test
