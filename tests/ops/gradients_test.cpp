// Every differentiable op against central differences, on every device.
#include "gradients.h"

namespace ferry::test {
namespace {

using Op = std::function<Tensor(const Tensors&)>;

void check_op(const std::string& call, const std::vector<Shape>& shapes, double low, const Op& op) {
  for_each_device([&](Device device) {
    for (const auto layout : {dense, strided}) {
      Tensors inputs;
      std::string described;
      for (const Shape& shape : shapes) {
        const Values values = pick_values(shape.count(), DType::float64, low, 2);
        inputs.push_back(layout(values, shape, {DType::float64, device}).set_requires_grad());
        described += text_of(' ', shape, " with strides ", inputs.back().array().strides());
      }
      INFO(call, " on", described);
      CHECK(has_right_gradients([&] { return op(inputs); }, inputs));
      if (inputs.size() == 1) continue;
      for (std::size_t alone = 0; alone < inputs.size(); ++alone) {
        INFO("with only input ", alone, " requiring a gradient");
        Tensors others_fixed = detach(inputs);
        others_fixed[alone] = inputs[alone];
        const auto check = check_gradients([&] { return op(others_fixed); }, {inputs[alone]});
        CHECK(Verdict{check ? "" : check.report});
      }
    }
  });
}

// They check an expression in the inputs x[0], x[1], ..., which have the shapes that follow it.
#define CHECK_OP(call, ...) \
  check_op(#call, {__VA_ARGS__}, -2, [&](const Tensors& x) { return call; })
#define CHECK_OP_ON_POSITIVES(call, ...) \
  check_op(#call, {__VA_ARGS__}, 0.3, [&](const Tensors& x) { return call; })

Tensor ids(const Literal<Index>& values, const Tensor& beside) {
  return tensor<Index>(values, beside.device());
}

TEST_CASE("gradients of functions of one tensor") {
  for (const Shape& shape : {Shape{3, 5}, Shape{}}) {
    CHECK_OP(-x[0], shape);
    CHECK_OP(abs(x[0]), shape);
    CHECK_OP(square(x[0]), shape);
    CHECK_OP(exp(x[0]), shape);
    CHECK_OP(sin(x[0]), shape);
    CHECK_OP(cos(x[0]), shape);
    CHECK_OP(tanh(x[0]), shape);
    CHECK_OP(sigmoid(x[0]), shape);
    CHECK_OP(relu(x[0]), shape);
    CHECK_OP(leaky_relu(x[0], 0.2), shape);
    CHECK_OP(softplus(x[0]), shape);
    CHECK_OP(silu(x[0]), shape);
    CHECK_OP(gelu(x[0]), shape);
    CHECK_OP(clamp(x[0], -1, 0.5), shape);
    CHECK_OP(clone(x[0]), shape);
    CHECK_OP(dropout(x[0], 0.4), shape);
    CHECK_OP(copy_to(x[0].device().is_host() ? Device::sim() : Device::cpu(), x[0]), shape);
    CHECK_OP_ON_POSITIVES(sqrt(x[0]), shape);
    CHECK_OP_ON_POSITIVES(rsqrt(x[0]), shape);
    CHECK_OP_ON_POSITIVES(log(x[0]), shape);
    CHECK_OP_ON_POSITIVES(log1p(x[0]), shape);
  }
}

TEST_CASE("gradients of functions of two tensors, broadcast") {
  for (const auto& shapes : std::initializer_list<std::array<Shape, 2>>{{Shape{2, 3}, {2, 3}},
                                                                        {Shape{2, 1, 3}, {4, 1}},
                                                                        {Shape{}, {2, 3}},
                                                                        {Shape{0, 3}, {3}}}) {
    const Shape &a = shapes[0], &b = shapes[1];
    CHECK_OP(x[0] + x[1], a, b);
    CHECK_OP(x[0] - x[1], a, b);
    CHECK_OP(x[0] * x[1], a, b);
    CHECK_OP(maximum(x[0], x[1]), a, b);
    CHECK_OP(minimum(x[0], x[1]), a, b);
    CHECK_OP(where(x[1] > 0, x[0], x[1]), a, b);
    CHECK_OP_ON_POSITIVES(x[0] / x[1], a, b);
    CHECK_OP_ON_POSITIVES(pow(x[0], x[1]), a, b);
  }
}

TEST_CASE("gradients with plain numbers, and with one tensor in two places") {
  CHECK_OP((1 - x[0]) * (x[0] + 2.5) / 3 - 1, {2, 3});
  CHECK_OP(x[0] * x[0] + x[0] + x[0], {2, 3});
  CHECK_OP(pow(x[0], 2) + pow(x[0], 3) + pow(x[0], 0) + pow(2, x[0]), {2, 3});
  CHECK_OP(maximum(x[0], 0.5) * minimum(0.25, x[0]), {2, 3});
  CHECK_OP(where(x[0] > 0, 3, x[0]) + masked_fill(x[0], x[0][0] < 0, 7), {2, 3});
  CHECK_OP(matmul(x[0], transpose(x[0])), {2, 3});
  CHECK_OP_ON_POSITIVES(2 / x[0], {2, 3});
  const auto compound = [](const Tensors& x) {
    Tensor y = clone(x[0]);
    y += x[1];
    y *= x[0];
    y -= x[1];
    return y /= x[1];
  };
  CHECK_OP_ON_POSITIVES(compound(x), {2, 3}, {3});
}

TEST_CASE("gradients of reductions") {
  for (const Axes& axes : {Axes(), Axes(0), Axes(-1), Axes(2), Axes{0, 3}, Axes{1, 2}}) {
    const bool keep = axes.resolve("test", {3, 2, 1, 2}) % 2 == 0;
    CHECK_OP(sum(x[0], axes, keep), {3, 2, 1, 2});
    CHECK_OP(mean(x[0], axes, keep), {3, 2, 1, 2});
    CHECK_OP(variance(x[0], axes, keep, 0), {3, 2, 1, 2});
    CHECK_OP(norm(x[0], axes, keep), {3, 2, 1, 2});
    CHECK_OP(max(x[0], axes, keep), {3, 2, 1, 2});
    CHECK_OP(min(x[0], axes, keep), {3, 2, 1, 2});
  }
  for (const int axis : {0, 1, -1}) {
    CHECK_OP(cumsum(x[0], axis), {2, 3, 4});
    CHECK_OP(softmax(x[0], axis), {2, 3, 4});
    CHECK_OP(log_softmax(x[0], axis), {2, 3, 4});
    CHECK_OP(logsumexp(x[0], axis, axis == 1), {2, 3, 4});
  }
  CHECK_OP(softmax(masked_fill(x[0], ids({{0, 1, 0}, {1, 1, 1}}, x[0]) == 1, -inf)), {2, 3});
  CHECK_OP(surprisal(x[0], ids({{0, 3, 1}, {2, 2, 0}}, x[0])), {2, 3, 4});
  CHECK_OP(surprisal(x[0], ids(1, x[0])), {4});
  CHECK_OP(layer_norm(x[0]), {2, 3, 4});
  CHECK_OP(layer_norm(x[0], x[1], x[2], 0.1), {3, 4}, {4}, {4});
}

TEST_CASE("gradients of products") {
  CHECK_OP(matmul(x[0], x[1]), {2, 3}, {3, 4});
  CHECK_OP(matmul(x[0], x[1]), {3}, {3});
  CHECK_OP(matmul(x[0], x[1]), {3}, {2, 3, 4});
  CHECK_OP(matmul(x[0], x[1]), {2, 4, 3}, {3});
  CHECK_OP(matmul(x[0], x[1]), {2, 4, 3}, {3, 2});
  CHECK_OP(matmul(x[0], x[1]), {4, 3}, {2, 3, 2});
  CHECK_OP(matmul(x[0], x[1]), {2, 1, 2, 3}, {3, 3, 2});
  CHECK_OP(matmul(x[0], x[1]), {2, 0}, {0, 3});
  CHECK_OP(linear(x[0], x[1]), {3}, {4, 3});
  CHECK_OP(linear(x[0], x[1], x[2]), {2, 2, 3}, {4, 3}, {4});
  CHECK_OP(linear(x[0], x[1], x[2]), {0, 3}, {4, 3}, {4});
}

TEST_CASE("a weight's gradient is right when its products are gathered, deep, or mixed with sums") {
  for_each_device([](Device device) {
    const Tensor weight = variable({2, 3}, device);
    Tensors batches;
    for (const Index rows : {200, 200, 300, 200, 1, 200, 200, 200, 7}) {
      batches.push_back(randn({rows, 3}, like(weight)));
    }
    const auto function = [&] {
      Tensor total = zeros({}, like(weight));
      for (const Tensor& x : batches) total += mean(tanh(linear(x, weight))) + weight[1];
      return total * weight;
    };
    CHECK(has_right_gradients(function, {weight}));
  });
}

TEST_CASE("gradients of ops that rearrange") {
  CHECK_OP(reshape(x[0], {4, -1}), {2, 3, 2});
  CHECK_OP(flatten(x[0], 1), {2, 3, 2});
  CHECK_OP(squeeze(x[0], 1), {2, 1, 3});
  CHECK_OP(unsqueeze(x[0], -2), {2, 3});
  CHECK_OP(transpose(x[0], 0, 2), {2, 3, 2});
  CHECK_OP(permute(x[0], {2, 0, -2}), {2, 3, 4});
  CHECK_OP(broadcast_to(x[0], {2, 3, 4}), {3, 1});
  CHECK_OP(contiguous(x[0]), {2, 3});
  CHECK_OP(flip(x[0], 1), {2, 3, 2});
  CHECK_OP(slice(x[0], 1, 1, -1, 2), {2, 7});
  CHECK_OP(slice(x[0], 0, 1) * slice(x[0], 0, 0, -1), {4, 2});
  CHECK_OP(select(x[0], 1, -1) * x[0][0][1], {2, 3, 2});
  CHECK_OP(cat({x[0], x[1], x[0], x[2]}, 1), {2, 3}, {2, 1}, {2, 0});
  CHECK_OP(stack({x[0], x[1], x[0]}, -1), {2, 3}, {2, 3});
  CHECK_OP(stack({x[0]}), {2, 3});
  CHECK_OP(split(x[0], {1, 3}, 1)[1], {2, 4});
  CHECK_OP(split(x[0], 3, 1)[1] * x[0], {2, 4});
  CHECK_OP(stack(chunk(x[0], 2, 1)), {2, 4});
  CHECK_OP(cat(unbind(x[0], 1)), {2, 4});
  CHECK_OP(repad(x[0], {3, 0, 2}, Padding::left, 5), {4, 3, 2});
}

TEST_CASE("gradients of padding and pooling") {
  for (const Padding side : {Padding::right, Padding::left}) {
    const Lengths lengths({3, 0, 2}, side);
    CHECK_OP(pad_sequences({x[0], x[1], x[0]}, 5, side).values, {1, 2}, {3, 2});
    CHECK_OP(fill_padding(x[0], lengths, 5), {3, 3, 2});
    CHECK_OP(mean_over_time(x[0], lengths), {3, 3, 2});
    CHECK_OP(max_over_time(x[0], lengths), {3, 3, 2});
    CHECK_OP(last_step(x[0], lengths), {3, 3, 2});
  }
}

TEST_CASE("gradients of ops that take ids") {
  CHECK_OP(lookup(x[0], ids({{1, 3, 1}, {0, 1, 3}}, x[0])), {5, 2});
  CHECK_OP(index_select(x[0], 1, ids({2, 0, 2, 2}, x[0])), {2, 3, 2});
  CHECK_OP(index_add(x[0], 1, ids({2, 0, 2, 2}, x[0]), x[1]), {2, 3}, {2, 4});
  CHECK_OP(gather(x[0], 0, ids({{1, 0, 1}, {1, 1, 0}, {0, 0, 0}}, x[0])), {2, 3});
  CHECK_OP(scatter_add(x[0], 1, ids({{2, 2}, {0, 1}}, x[0]), x[1]), {2, 3}, {2, 2});
  CHECK_OP(top_k(x[0], 2, 0).values, {4, 3});
  CHECK_OP(top_k(x[0], 3).values, {2, 5});
}

TEST_CASE("gradients of the recurrent op") {
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    for (const bool reverse : {false, true}) {
      const Index gates = 2 * gate_count(cell);
      const auto run = [&](const Tensors& x) {
        const Packing packing(3, {2, 3, 0}, x[0].device());
        const auto [output, state] =
            recurrent(cell, packing.pack(x[0]), packing, {x[1], x[2], x[3], x[4]},
                      {x[5], cell == Cell::lstm ? -x[5] : Tensor()}, reverse);
        return packing.unpack(output) + (state.c.defined() ? state.h * state.c : state.h);
      };
      INFO(gate_count(cell), " gates, reverse: ", reverse);
      CHECK_OP(run(x), {3, 3, 1}, {gates, 1}, {gates, 2}, {gates}, {gates}, {3, 2});
    }
  }
}

TEST_CASE("gradients at kinks and ties are PyTorch's") {
  for_each_device([](Device device) {
    const auto slope = [&](const Literal<float>& at, const std::function<Tensor(Tensor)>& f) {
      const Tensor x = tensor<float>(at, device).set_requires_grad();
      sum(f(x)).backward();
      return x.grad();
    };
    CHECK(same(slope({-1, 0, 1}, relu), {0, 0, 1}));
    CHECK(same(slope({-1, 0, 1}, [](const Tensor& x) { return abs(x); }), {-1, 0, 1}));
    CHECK(same(slope({-1, 0, 1}, [](const Tensor& x) { return maximum(x, 0); }), {0, 0.5, 1}));
    CHECK(same(slope({0, 1, 2}, [](const Tensor& x) { return clamp(x, 0, 1); }), {1, 1, 0}));
    CHECK(same(slope({3, 1, 3}, [](const Tensor& x) { return max(x); }), {0.5, 0, 0.5}));
    CHECK(same(slope({0, 0}, [](const Tensor& x) { return norm(x); }), {0, 0}));
    CHECK(same(slope({0, 2}, [](const Tensor& x) { return pow(x, 0); }), {0, 0}));
    CHECK(same(slope({1, 2}, [](const Tensor& x) { return pow(0, x); }), {0, 0}));
    CHECK(near(slope({-200, 200}, sigmoid), {0, 0}));
    CHECK(near(slope({-200, 200}, softplus), {0, 1}));
  });
}

TEST_CASE("gradients keep their tensor's dtype through casts and promotion") {
  for_each_device([](Device device) {
    const Tensor narrow = tensor<float>({1, 2}, device).set_requires_grad();
    const Tensor wide = tensor<double>({3, 4}, device).set_requires_grad();
    sum(cat({narrow * wide, narrow, cast(wide, DType::float32) * arange(2, device)})).backward();
    CHECK(narrow.grad().dtype() == DType::float32);
    CHECK(wide.grad().dtype() == DType::float64);
    CHECK(same(narrow.grad(), {4, 5}));
    CHECK(same(wide.grad(), {1, 3}));
    CHECK(!cast(wide, DType::int64).requires_grad());
  });
}

/// x[0] * sin(x[1]), whose gradient for x[1] is multiplied by `error`.
Tensor custom(const Tensors& inputs, double error) {
  return custom_function(
      inputs, [](const Tensors& x) { return x[0] * sin(x[1]); },
      [error](const Tensor& dy, const Tensors& x, const Tensor& y) {
        return Tensors{dy * y / x[0], dy * x[0] * cos(x[1]) * error};
      });
}

TEST_CASE("check_gradients passes a right custom gradient and catches wrong ones") {
  CHECK_OP(custom(x, 1), {2, 3}, {2, 3});
  const Tensors x{variable({2, 3}, Device::cpu()), variable({2, 3}, Device::cpu())};
  const Tensor before = clone(x[0]);
  x[0].set_grad(ones({2, 3}));
  for (const double error : {1.001, 0.0, not_a_number}) {
    const GradientCheck check = check_gradients([&] { return custom(x, error); }, x);
    CHECK(!check);
    CHECK(contains(check.report, {"leaf 1"}));
  }
  CHECK(same(x[0], before));
  CHECK(same(x[0].grad(), ones({2, 3})));
  CHECK(!x[1].grad().defined());

  const Tensor narrow = ones({2}).set_requires_grad();
  CHECK_FAILS(check_gradients([&] { return exp(narrow); }, {narrow}), "float64");
}

TEST_CASE("a custom function's gradients must fit its inputs") {
  const Tensor x = ones({2}).set_requires_grad();
  const auto backward_giving = [&](const Tensors& gradients) {
    custom_function(
        {x}, [](const Tensors& in) { return sum(in[0]); },
        [&](const Tensor&, const Tensors&, const Tensor&) { return gradients; })
        .backward();
  };
  CHECK_FAILS(backward_giving({}), "0 gradients for 1 inputs");
  CHECK_FAILS(backward_giving({ones({3})}), "[2]", "[3]");
  CHECK_FAILS(backward_giving({ones({2}, {.device = Device::sim()})}), "sim", "cpu");
  backward_giving({Tensor()});
  CHECK(!x.grad().defined());
}

}  // namespace
}  // namespace ferry::test
