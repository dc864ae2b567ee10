// The engine on plain doubles.
#include <doctest/doctest.h>
#include <ferry/autograd/engine.h>
#include <sys/resource.h>

#include <cmath>
#include <thread>

#include "small_stack.h"

namespace ferry::autograd {
namespace {

struct Number {
  double value;
  Edge<double> origin{};

  double gradient() const { return static_cast<Leaf<double>&>(*origin.node).gradient; }
  void backward(bool keep_graph = false) const { autograd::backward(origin, 1.0, keep_graph); }
};

Number variable(double value) { return {value, {std::make_shared<Leaf<double>>()}}; }

/// The result of an op on a and b, given its slope along each.
Number result(double value, const Number& a, double slope_a, const Number& b, double slope_b) {
  if (NoGrad::active() || (!a.origin && !b.origin)) return {value};
  return {value, {record<double>(std::array{a.origin, b.origin}, [=](const Flow<double>& flow) {
            if (double* da = flow.input(0)) *da += slope_a * flow.outputs[0];
            if (double* db = flow.input(1)) *db += slope_b * flow.outputs[0];
          })}};
}

Number operator+(const Number& a, const Number& b) { return result(a.value + b.value, a, 1, b, 1); }
Number operator*(const Number& a, const Number& b) {
  return result(a.value * b.value, a, b.value, b, a.value);
}

std::array<Number, 2> sin_and_cos(const Number& x) {
  const double s = std::sin(x.value), c = std::cos(x.value);
  const auto node = record<double, 2>(std::array{x.origin}, [=](const Flow<double>& flow) {
    *flow.input(0) += c * flow.outputs[0] - s * flow.outputs[1];
  });
  return {Number{s, {node, 0}}, Number{c, {node, 1}}};
}

/// `x`, calling `watch` when the backward pass comes by.
Number watched(const Number& x, const auto& watch) {
  return {x.value, {record<double>(std::array{x.origin}, [watch](const Flow<double>& flow) {
            watch();
            *flow.input(0) += flow.outputs[0];
          })}};
}

TEST_CASE("gradients follow the chain rule and skip constants") {
  const Number x = variable(3), y = variable(5);
  (x * x * y + Number{7} * y).backward();
  CHECK(x.gradient() == 30);
  CHECK(y.gradient() == 16);
}

TEST_CASE("a node runs once, after all its users, however long their paths are") {
  const Number x = variable(2);
  int calls = 0;
  const Number shared = watched(x, [&] { ++calls; });
  (shared + shared * shared * shared + shared).backward();
  CHECK(calls == 1);
  CHECK(x.gradient() == 14);
}

TEST_CASE("a ladder of diamonds takes one step per node, not per path") {
  const Number x = variable(1);
  Number y = x;
  for (int i = 0; i < 200; ++i) y = y * Number{0.5} + y * Number{1.5};
  y.backward();
  CHECK(x.gradient() == 0x1p200);
}

TEST_CASE("a node may have several outputs, used or not") {
  const Number x = variable(0.3), y = variable(0.3);
  const auto [s, c] = sin_and_cos(x);
  (s * c).backward();
  CHECK(x.gradient() == doctest::Approx(std::cos(0.6)));
  sin_and_cos(y)[1].backward();
  CHECK(y.gradient() == -std::sin(0.3));
}

TEST_CASE("a leaf adds up seeds over passes") {
  const Number x = variable(3);
  (x * x).backward();
  backward((x * x).origin, 10.0);
  x.backward();
  CHECK(x.gradient() == 6 + 60 + 1);
}

TEST_CASE("NoGrad nests, and holds for one thread") {
  const Number x = variable(3);
  {
    const NoGrad outer;
    {
      const NoGrad inner;
    }
    CHECK(!(x * x).origin);
    std::thread([] { CHECK(!NoGrad::active()); }).join();
  }
  CHECK(!NoGrad::active());
  watched(x, [] { CHECK(NoGrad::active()); }).backward();
  CHECK(!NoGrad::active());
}

TEST_CASE("a pass frees the graph unless asked to keep it") {
  const Number x = variable(3);
  const auto saved = std::make_shared<int>();
  const Number y = watched(x * x, [saved] {});
  y.backward(true);
  CHECK(saved.use_count() == 2);
  y.backward();
  CHECK(saved.use_count() == 1);
  CHECK(x.gradient() == 12);
  CHECK_THROWS_WITH_AS(y.backward(), doctest::Contains("freed this graph"), GraphError);
  CHECK_THROWS_WITH_AS((y * y).backward(), doctest::Contains("detach"), GraphError);
  CHECK(x.gradient() == 12);
}

TEST_CASE("constants and expired nodes cannot be differentiated") {
  CHECK_THROWS_WITH_AS(Number{1}.backward(), doctest::Contains("does not depend"), GraphError);
  const Number x = variable(3);
  const Number y = x * x;
  x.origin.node->expire("it went away");
  CHECK_THROWS_WITH_AS(y.backward(), "it went away", GraphError);
}

TEST_CASE("a failed pass leaves no partial sums in the graph") {
  const Number x = variable(3);
  const Number square = x * x;
  const Number failing = watched(square, [] { throw std::runtime_error("no"); }) + square;
  CHECK_THROWS_WITH(failing.backward(), "no");
  CHECK(!NoGrad::active());
  square.backward();
  CHECK(x.gradient() == 6);
}

TEST_CASE("a million nodes need no deep stack") {
  constexpr int length = 1'000'000;
  for (const bool with_backward : {false, true}) {
    const Number x = variable(1);
    test::on_small_stack([&] {
      Number y = x;
      for (int i = 0; i < length; ++i) y = i % 2 == 0 ? result(0, y, 0.5, y, 0.5) : y + x;
      if (with_backward) y.backward();
    });
    CHECK(x.origin.node.use_count() == 1);
    CHECK(x.gradient() == (with_backward ? length / 2 + 1 : 0));
  }
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a graph that has used up all memory dies without asking for more") {
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_AS, &usual) == 0);
  const rlimit small{200 << 20, usual.rlim_max};
  const Number x = variable(1);
  const auto grow = [&x] {
    Number y = x;
    for (int i = 0; i < 2'000'000; ++i) y = x * x + y;
  };
  bool ran_out = false;
  REQUIRE(setrlimit(RLIMIT_AS, &small) == 0);
  try {
    grow();
  } catch (const std::bad_alloc&) {
    ran_out = true;
  }
  setrlimit(RLIMIT_AS, &usual);
  CHECK(ran_out);
  CHECK(x.origin.node.use_count() == 1);
}
#endif

}  // namespace
}  // namespace ferry::autograd
