// Random graphs of ops, on random shapes, layouts and broadcasts.
#include "inputs.h"

namespace ferry::test {
namespace {

int pick_axis(const Tensor& x) { return static_cast<int>(pick(0, x.rank() - 1)); }

bool can_broadcast(const Tensor& a, const Tensor& b) {
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    if (a.size(-back) != b.size(-back) && a.size(-back) != 1 && b.size(-back) != 1) return false;
  }
  return true;
}

/// The random stream decides the graph and its values, and `make_leaf` how those are stored. The
/// ops are smooth and keep values small, so that rounding errors stay small too.
class Graph {
 public:
  using MakeLeaf = std::function<Tensor(const Values&, const Shape&)>;

  Graph(std::uint64_t seed, Index longest_axis, MakeLeaf make_leaf)
      : make_leaf_(std::move(make_leaf)) {
    const ScopedStream stream({seed});
    Shape shape;
    for (Index axis = pick(1, 3); axis > 0; --axis) shape.push_back(pick(1, 3));
    shape[pick(0, shape.rank() - 1)] = pick(1, longest_axis);
    nodes.push_back(leaf(shape));
    for (Index left = pick(3, 12); left > 0; --left) {
      const Tensor x = coin() ? nodes.back() : any_node();
      nodes.push_back(x.rank() == 0 || pick(0, 2) == 0 ? mapped(x) : coin() ? viewed(x) : mixed(x));
    }
    // Some nodes get a gradient from several users, and some none at all.
    loss = weighed(nodes.back());
    for (const Tensor& node : nodes) {
      if (pick(0, 3) == 0) loss = loss + weighed(node);
    }
  }

  Tensors gradients() const {
    loss.backward();
    Tensors all;
    for (const Tensor& x : leaves) all.push_back(x.grad().defined() ? x.grad() : zeros_like(x));
    return all;
  }

  Tensors leaves, nodes;
  Tensor loss;

 private:
  Tensor leaf(const Shape& shape) {
    const Values values = pick_values(shape.count(), DType::float32, -1, 1);
    const ScopedStream layout({default_generator()()});
    return leaves.emplace_back(make_leaf_(values, shape));
  }

  Tensor any_node() const { return nodes[pick(0, std::ssize(nodes) - 1)]; }

  Tensor weighed(const Tensor& x) {
    return coin() ? mean(x) : sum(x * leaf(pick_part(x.shape()))) / std::sqrt(x.count());
  }

  Tensor mapped(const Tensor& x) {
    Tensor y = any_node();
    if (!can_broadcast(x, y) || x.count() * y.count() > 20'000) y = leaf(pick_part(x.shape()));
    const std::vector<std::function<Tensor()>> ops{
        [&] { return (x + y) / 2; },
        [&] { return y - x; },
        [&] { return tanh(x * y); },
        [&] { return y / (1 + square(x)); },
        [&] { return sigmoid(x); },
        [&] { return exp(-square(x)); },
        [&] { return where(leaf(pick_part(x.shape())) > 0, x, y); },
        [&] { return x * leaf(x.rank() < 3 ? x.shape().with_new(0, 2) : x.shape()); }};
    return ops[pick(0, std::ssize(ops) - 1)]();
  }

  static Tensor viewed(const Tensor& x) {
    const int axis = pick_axis(x);
    const Index size = x.size(axis);
    const Index start = pick(0, (size - 1) / 2);
    const std::vector<std::function<Tensor()>> ops{
        [&] { return transpose(x, axis, pick_axis(x)); },
        [&] { return slice(x, axis, start, size, pick(1, 2)); },
        [&] { return select(x, axis, start); },
        [&] { return flip(x, axis); },
        [&] { return flatten(x, axis); },
        [&] { return split(x, start + 1, axis).back(); },
        [&] {
          return x.rank() < 4 ? broadcast_to(unsqueeze(x, axis), x.shape().with_new(axis, 2)) : x;
        },
        [&] { return index_select(x, axis, tensor<Index>({start, 0, start}, x.device())); }};
    return ops[pick(0, std::ssize(ops) - 1)]();
  }

  Tensor mixed(const Tensor& x) {
    const int axis = pick_axis(x);
    const Index width = x.size(-1);
    const Index other = pick(1, 4);
    const std::vector<std::function<Tensor()>> ops{
        [&] { return mean(x, axis, coin()); },
        [&] { return softmax(x, axis); },
        [&] { return logsumexp(x, axis, coin()); },
        [&] { return cumsum(x, axis) / x.size(axis); },
        [&] { return cat({x, leaf(x.shape().with(axis, other)), x}, axis); },
        [&] { return matmul(x, leaf({width, other})) / width; },
        [&] { return x.rank() < 2 || x.size(-2) > 40 ? x : matmul(x, transpose(x)) / width; },
        [&] {
          const Tensor weight = leaf({other, width});
          return linear(x, weight, leaf({other})) / width;
        }};
    return ops[pick(0, std::ssize(ops) - 1)]();
  }

  MakeLeaf make_leaf_;
};

TEST_CASE("random graphs in float32 and any layout equal those in dense float64") {
  for_each_device([](Device device) {
    for (std::uint64_t seed = 0; seed < 300; ++seed) {
      INFO("seed ", seed);
      const Graph actual(seed, 70, [device](const Values& values, const Shape& shape) {
        return Sample(values, shape, {DType::float32, device}).tensor.set_requires_grad();
      });
      const Graph expected(seed, 70, [](const Values& values, const Shape& shape) {
        return dense(values, shape, {DType::float64}).set_requires_grad();
      });
      CHECK(near_state(actual.nodes, expected.nodes, 1e-4));
      CHECK(near_state(actual.gradients(), expected.gradients(), 1e-4));
    }
  });
}

TEST_CASE("the gradients of random graphs equal central differences") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    const Graph first(seed, 4, [](const Values& values, const Shape& shape) {
      return Sample(values, shape, {DType::float64}).tensor.set_requires_grad();
    });
    const auto loss = [&] {
      auto next = first.leaves.begin();
      return Graph(seed, 4, [&next](const Values&, const Shape&) { return *next++; }).loss;
    };
    const GradientCheck check = check_gradients(loss, first.leaves);
    CHECK_MESSAGE(check.passed, check.report);
  }
}

}  // namespace
}  // namespace ferry::test
