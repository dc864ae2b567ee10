// What ops mean, and what they say about bad arguments. Their kernels are in ../backends.
#include "support.h"

namespace ferry::test {
namespace {

Tensor counting(const Shape& shape, Device device = Device::cpu()) {
  return reshape(cast(arange(shape.count(), device), DType::float32), shape);
}

TEST_CASE("making tensors") {
  for_each_device([](Device device) {
    const Tensor ids = tensor<std::int64_t>({{1, 2}, {3, 4}}, device);
    CHECK(ids.shape() == Shape{2, 2});
    CHECK(ids.dtype() == DType::int64);
    CHECK(ids.device() == device);
    CHECK(ids.to_vector<Index>() == std::vector<Index>{1, 2, 3, 4});
    CHECK(same(tensor(std::array{1.0F, 2.0F, 3.0F, 4.0F}, {2, 2}, device), ids));
    CHECK(same(arange(5, -2, -3, device), {5, 2, -1}));
    CHECK(arange(3, 3, 1, device).shape() == Shape{0});
    CHECK(same(eye(2, like(ids)), {{1, 0}, {0, 1}}));
    CHECK(same(full({2}, 0.5, {DType::boolean, device}), {1, 1}));
    CHECK(same(one_hot(ids[0], 3), {{0, 1, 0}, {0, 0, 1}}));
  });
  CHECK(tensor<float>(2.5).shape() == Shape{});
  CHECK(tensor<float>({2.5}).shape() == Shape{1});
  CHECK(tensor<float>({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(tensor<bool>({true, false}).to_vector<bool>() == std::vector{true, false});
  CHECK_FAILS(tensor<float>({{1, 2}, {3}}), "[2]", "[1]");
  CHECK_FAILS(tensor(std::vector{1, 2, 3}, {2, 2}), "3 values", "[2, 2]");
  CHECK_FAILS(zeros({2, -1}), "[2, -1]", "negative");
  CHECK_FAILS(zeros({Index{1} << 40, Index{1} << 40}), "too many elements");
  CHECK_FAILS(zeros({1, 1, 1, 1, 1, 1, 1}), "at most 6 axes");
  CHECK_FAILS(arange(0, 1, 0), "step");
}

TEST_CASE("any range of numbers becomes a tensor") {
  const Tensor sizes = tensor(std::vector<std::size_t>{1, std::size_t{1} << 40});
  CHECK(sizes.dtype() == DType::int64);
  CHECK(same(sizes, {1, 0x1p40}));
  CHECK(same(tensor(std::array<std::uint8_t, 2>{0, 255}), {0, 255}));
  const Tensor flags = tensor(std::vector{true, false});
  CHECK(flags.dtype() == DType::boolean);
  CHECK(same(flags, {1, 0}));
  const Tensor converted = tensor<float>(std::views::iota(0, 4), {2, 2});
  CHECK(converted.dtype() == DType::float32);
  CHECK(same(converted, {{0, 1}, {2, 3}}));
  CHECK(same(tensor<bool>(std::vector{0, 256}), {0, 1}));
  CHECK(same(pad_sequences(std::vector<std::vector<bool>>{{true}, {}}, false).values, {{1, 0}}));
}

TEST_CASE("plain numbers do not widen a tensor of their kind") {
  const Tensor small = tensor<std::int32_t>({1, 2});
  CHECK((small + 1).dtype() == DType::int32);
  CHECK(same(small + (Index{1} << 40), {0x1p40 + 1, 0x1p40 + 2}));
  CHECK((small * 0.5).dtype() == DType::float32);
  CHECK(same(small / 2, {0.5, 1}));
  CHECK((ones({1}) * 0.1).dtype() == DType::float32);
  CHECK((ones({1}, {DType::float64}) * 0.1).item() == 0.1);
  CHECK(sum(small > 0).dtype() == DType::int64);
}

TEST_CASE("a plain enum is an integer, and an enum class is not") {
  enum Tag : std::uint8_t { none, noun, verb };
  const Tensor tags = tensor(std::vector{verb, none, noun, verb}, {2, 2});
  CHECK(tags.dtype() == DType::int64);
  CHECK(same(tags, {{2, 0}, {1, 2}}));
  CHECK(same(tags == verb, {{1, 0}, {0, 1}}));
  CHECK(same(masked_fill(tags, verb == tags, noun), {{1, 0}, {1, 1}}));
  CHECK(same(pad_sequences(std::vector<std::vector<Tag>>{{noun}, {}}, verb).values, {{1, 2}}));
  static_assert(!std::convertible_to<DType, Scalar> && !std::convertible_to<Padding, Scalar>);
}

TEST_CASE("integer division rounds down, exactly, at any size and sign") {
  for_each_device([](Device device) {
    for (const DType dtype : {DType::int32, DType::int64}) {
      const Tensor a = cast(unsqueeze(arange(-20, 21, 1, device), 1), dtype);
      const Tensor b = cast(tensor<Index>({-7, -2, -1, 1, 2, 7, 50}, device), dtype);
      CHECK(same(floor_divide(a, b), floor(a / b)));
      CHECK(same(a % b, a - b * floor(a / b)));
      CHECK(same(a % -3, a + 3 * floor(a / -3)));
      CHECK(same(floor_divide(9, b), {-2, -5, -9, 9, 4, 1, 0}));
      CHECK((a % 3).dtype() == dtype);
      CHECK(floor_divide(a, b).dtype() == dtype);
      CHECK_FAILS(a % 0, "remainder", "zero");
      CHECK_FAILS(floor_divide(b, a), "floor_divide", "zero");
    }
    constexpr Index most = std::numeric_limits<Index>::max();
    const Tensor ends = tensor<Index>({most, -most - 1}, device);
    CHECK(floor_divide(ends, 10).to_vector<Index>() == std::vector{most / 10, -most / 10 - 1});
    CHECK(same(ends % 10, {7, 2}));
    // Around where packets stop dividing as float64, and the last integers that it has all of.
    for (const Index size : {Index{1} << 51, Index{1} << 52, Index{1} << 53, Index{1} << 54}) {
      for (const Index divisor : {Index{3}, size - 1, size + 1}) {
        for (Index a = size - 3; a < size + 4; ++a) {
          const Tensor both = tensor<Index>({a, -a}, device);
          CHECK(floor_divide(both, divisor).to_vector<Index>() ==
                std::vector{a / divisor, -((a + divisor - 1) / divisor)});
        }
      }
    }
    CHECK((ends % most).to_vector<Index>() == std::vector<Index>{0, most - 1});
  });
  CHECK_FAILS(ones({1}) % 2, "remainder", "integers", "float32");
}

TEST_CASE("logic, masks and clamping") {
  for_each_device([](Device device) {
    const Tensor x = tensor<double>({-inf, -2, 0, 3, not_a_number}, device);
    CHECK(same(isfinite(x), {0, 1, 1, 1, 0}));
    CHECK(same(isnan(x), {0, 0, 0, 0, 1}));
    CHECK(same((x < 1) & (x > -3), {0, 1, 1, 0, 0}));
    CHECK(same(!((x < -3) | (x > 1)), {0, 1, 1, 0, 1}));
    CHECK(same(masked_fill(x, !isfinite(x), 7), {7, -2, 0, 3, 7}));
    CHECK(same(clamp(x, -1, 1), {-1, -1, 0, 1, not_a_number}));
    const Tensor nothing_known = x * not_a_number;
    CHECK(same(clamp(x, not_a_number, 1), nothing_known));
    CHECK(same(clamp(x, -1, not_a_number), nothing_known));
    CHECK(same(leaky_relu(x, 0.5), {-inf, -1, 0, 3, not_a_number}));
  });
}

TEST_CASE("reductions over several axes") {
  for_each_device([](Device device) {
    const Tensor x = counting({2, 2, 3}, device);
    CHECK(same(sum(x, {0, -1}), {24, 42}));
    CHECK(same(mean(x, {1, 2}, true), {{{2.5}}, {{8.5}}}));
    CHECK(same(max(x, {0, 2}), {8, 11}));
    CHECK(near(variance(x), 13));
    CHECK(near(variance(x, 0, false, 0), full({2, 3}, 9)));
    CHECK(near(norm(x[0], 0), {3, std::sqrt(17), std::sqrt(29)}));
    CHECK(same(any(x > 7, {0, 1}), {1, 1, 1}));
    CHECK(same(all(x, {1, 2}), {0, 1}));
    CHECK(same(argmin(x[0], 0), {0, 0, 0}));
    CHECK(same(argmax(x[0]), {2, 2}));
    CHECK(same(sum(zeros({0, 2}, like(x)), 0), {0, 0}));
    CHECK(allclose(x, counting({2, 2, 3}) + 1e-9));
    CHECK(!allclose(x, x + 1e-3));
    CHECK(!allclose(x, flatten(x)));
  });
}

TEST_CASE("a reduction is a new value, even of a single element") {
  const Tensor x = ones({1});
  const Tensors results{sum(x), max(x), min(x, 0, true), mean(x), cumsum(x, 0)};
  x.assign(zeros({}));
  for (const Tensor& result : results) CHECK(result.item() == 1);
}

TEST_CASE("products of vectors, matrices and broadcast batches") {
  for_each_device([](Device device) {
    const Tensor m = counting({2, 3}, device), v = counting({3}, device);
    CHECK(same(matmul(v, v), 5));
    CHECK(same(matmul(m, v), {5, 14}));
    CHECK(same(matmul(v, transpose(m)), {5, 14}));
    CHECK(same(linear(v, m, tensor<float>({1, 2}, device)), {6, 16}));
    const Tensor a = counting({2, 1, 2, 3}, device), b = counting({4, 3, 2}, device);
    CHECK(same(matmul(a, b), sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2)));
    CHECK(same(matmul(m, b), sum(unsqueeze(m, -1) * unsqueeze(b, -3), -2)));
  });
}

TEST_CASE("rearranging") {
  for_each_device([](Device device) {
    const Tensor x = counting({2, 3}, device);
    CHECK(same(reshape(transpose(x), {-1}), {0, 3, 1, 4, 2, 5}));
    CHECK(permute(counting({2, 3, 4}), {2, 0, 1}).shape() == Shape{4, 2, 3});
    CHECK(same(slice(x, -1, -3, 99, 2), {{0, 2}, {3, 5}}));
    CHECK(slice(x, 0, 2, 1).shape() == Shape{0, 3});
    CHECK(same(x[-1], {3, 4, 5}));
    CHECK(same(cat({x, slice(x, 1, 0, 1)}, 1), {{0, 1, 2, 0}, {3, 4, 5, 3}}));
    CHECK(same(stack(unbind(x, 1)), transpose(x)));
    CHECK(same(split(x, 2, 1).back(), {{2}, {5}}));
    CHECK(same(split(x, {1, 2}, 1).back(), {{1, 2}, {4, 5}}));
    const auto [top, bottom] = chunk<2>(x);
    CHECK(same(bottom - top, {{3, 3, 3}}));
  });
}

TEST_CASE("sequence masks and padding") {
  for_each_device([](Device device) {
    CHECK(same(padding_mask({2, 0, 3}, 3, device), {{0, 0, 1}, {1, 1, 1}, {0, 0, 0}}));
    CHECK(same(padding_mask(Lengths({2, 1}, Padding::left), 3, device), {{1, 0, 0}, {1, 1, 0}}));
    CHECK(same(causal_mask(2, 3, device), {{0, 0, 1}, {0, 0, 0}}));
    const Tensor right = tensor<Index>({{1, 4}, {2, 9}, {9, 9}}, device);
    const Tensor left = repad(right, {2, 1}, Padding::left, 9);
    CHECK(same(left, {{9, 9}, {1, 9}, {2, 4}}));
    CHECK(same(repad(left, Lengths({2, 1}, Padding::left), Padding::right, 9), right));
  });
}

TEST_CASE("ragged sequences become a padded batch") {
  const std::vector<std::vector<std::int32_t>> ragged{{1, 2}, {}, {3, 4, 5}};
  const auto [ids, lengths] = pad_sequences(ragged);
  CHECK(same(ids, {{1, 0, 3}, {2, 0, 4}, {0, 0, 5}}));
  CHECK(ids.dtype() == DType::int32);
  CHECK(lengths == Lengths{2, 0, 3});
  const PaddedBatch left = pad_sequences(ragged | std::views::reverse, -1, Padding::left);
  CHECK(same(left.values, {{3, -1, -1}, {4, -1, 1}, {5, -1, 2}}));
  CHECK(left.lengths == Lengths({3, 0, 2}, Padding::left));
  CHECK(pad_sequences(std::span(ragged).subspan(1, 1)).values.shape() == Shape{0, 1});
  CHECK(pad_sequences(std::span(ragged).first(0)).values.shape() == Shape{0, 0});
  for_each_device([](Device device) {
    const Tensor x = counting({2, 2}, device);
    CHECK(same(pad_sequences({slice(x, 0, 1), x}, 9).values, {{{2, 3}, {0, 1}}, {{9, 9}, {2, 3}}}));
  });
  CHECK_FAILS(pad_sequences(Tensors{}), "pad_sequences", "no sequences");
  CHECK_FAILS(pad_sequences({zeros({1, 2}), zeros({2})}), "pad_sequences", "[1, 2]", "[2]");
  CHECK_FAILS(pad_sequences({zeros({1}), arange(2)}), "pad_sequences", "float32", "int64");
  CHECK_FAILS(pad_sequences(arange(4), {1, 2}), "pad_sequences", "add up to 3", "[4]");
}

TEST_CASE("unpadding gives the sequences back") {
  for_each_device([](Device device) {
    const Tensors sequences{counting({2, 2}, device), counting({0, 2}, device),
                            counting({1, 2}, device) + 5};
    for (const Padding side : {Padding::right, Padding::left}) {
      const auto [x, lengths] = pad_sequences(sequences, -1, side);
      const Tensors back = unpad_sequences(x, lengths);
      REQUIRE(back.size() == 3);
      for (std::size_t i = 0; i < 3; ++i) CHECK(same(back[i], sequences[i]));
    }
  });
  CHECK_FAILS(unpad_sequences(zeros({2, 3}), {3, 1}), "unpad_sequences", "[time, batch");
}

TEST_CASE("pooling over time never sees the padding") {
  for_each_device([](Device device) {
    for (const Padding side : {Padding::right, Padding::left}) {
      const Tensor steps = tensor<float>({{-1, 4}, {-3, 2}, {5, 6}}, device);
      const auto [x, lengths] = pad_sequences(steps, Lengths({2, 0, 1}, side), not_a_number);
      CHECK(same(mean_over_time(x, lengths), {{-2, 3}, {0, 0}, {5, 6}}));
      CHECK(same(max_over_time(x, lengths), {{-1, 4}, {0, 0}, {5, 6}}));
      CHECK(same(last_step(x, lengths), {{-3, 2}, {0, 0}, {5, 6}}));
      CHECK(same(sum(fill_padding(select(x, 2, 0), lengths, 10), 0), {-4, 20, 15}));
    }
    for (const auto pool : {mean_over_time, max_over_time, last_step}) {
      CHECK(same(pool(zeros({0, 2, 3}, {.device = device}), {0, 0}), zeros({2, 3})));
      CHECK_FAILS(pool(zeros({2, 3}), {1, 1}), "2 lengths", "batch of 3");
      CHECK_FAILS(pool(zeros({2}), {1, 1}), "[time, batch, ...]", "[2]");
    }
  });
}

TEST_CASE("every permutation is as likely, and a seed gives the same one on every device") {
  manual_seed(1);
  std::map<std::vector<Index>, double> shares;
  for (int draw = 0; draw < 6000; ++draw) shares[randperm(3).to_vector<Index>()] += 1.0 / 6000;
  CHECK(shares.size() == 6);
  for (const auto& entry : shares) CHECK(std::abs(entry.second - 1.0 / 6) < 0.02);
  for_each_device([](Device device) {
    Generator same_seed{1};
    const Tensor order = randperm(3000, device);
    CHECK(order.device() == device);
    CHECK(same(order, randperm(3000, Device::cpu(), same_seed)));
    CHECK(same(top_k(order, 3000).values, arange(2999, -1, -1)));
    CHECK(randperm(0, device).shape() == Shape{0});
  });
  CHECK_FAILS(randperm(-1), "randperm", "-1");
}

TEST_CASE("dropout keeps the mean, and a copied generator repeats it") {
  const Tensor x = ones({20'000});
  Generator generator{5}, copy = generator;
  const Tensor y = dropout(x, 0.25, generator);
  CHECK(near(mean(y == 0), 0.25, 0.01));
  CHECK(near(max(y), 4.0 / 3));
  CHECK(same(dropout(x, 0.25, copy), y));
  CHECK(!same(dropout(x, 0.25, copy), y));
  CHECK(same(dropout(x, 0), x));
  CHECK(same(dropout(x, 1), zeros_like(x)));
}

TEST_CASE("sampling follows the softmax, within temperature, top-k and top-p") {
  for_each_device([](Device device) {
    const Tensor logits =
        broadcast_to(log(tensor<float>({0.1, 0.4, 0, 0.2, 0.3}, device)), {8000, 5});
    const auto shares = [&](const SampleOptions& options) {
      return mean(one_hot(sample(logits, options), 5), 0);
    };
    CHECK(near(shares({}), {0.1, 0.4, 0, 0.2, 0.3}, 0.02));
    CHECK(near(shares({.temperature = 0.5}), {1 / 30., 16 / 30., 0, 4 / 30., 9 / 30.}, 0.02));
    CHECK(near(shares({.top_k = 2}), {0, 4 / 7., 0, 0, 3 / 7.}, 0.02));
    CHECK(near(shares({.top_p = 0.75}), {0, 4 / 9., 0, 2 / 9., 3 / 9.}, 0.02));
    for (const SampleOptions& greedy :
         {SampleOptions{.temperature = 0}, {.temperature = 1e-30}, {.top_k = 1}, {.top_p = 1e-9}}) {
      CHECK(same(shares(greedy), {0, 1, 0, 0, 0}));
    }
    CHECK(shares({.temperature = 100, .top_k = 99})[2].item() == 0);
    CHECK(near(mean(one_hot(randint({8000}, -1, 3, device) + 1, 4), 0), full({4}, 0.25), 0.02));
  });
}

TEST_CASE("bad shapes are named with the op") {
  const Tensor x = zeros({2, 3});
  CHECK_FAILS(x + zeros({2}), "add", "[2, 3]", "[2]");
  CHECK_FAILS(matmul(x, x), "matmul", "[2, 3] and [2, 3]");
  CHECK_FAILS(matmul(zeros({2, 1, 1}), zeros({3, 1, 1})), "matmul", "broadcast");
  CHECK_FAILS(linear(x, zeros({4, 2})), "linear", "[..., 2]", "[2, 3]", "[4, 2]");
  CHECK_FAILS(linear(x, zeros({3})), "linear", "[outputs, inputs]", "[3]");
  CHECK_FAILS(linear(x, x, zeros({3})), "linear", "bias", "[2]", "[3]");
  CHECK_FAILS(reshape(x, {4, -1}), "reshape", "[2, 3]", "[4, -1]");
  CHECK_FAILS(reshape(x, {-1, -1}), "reshape", "[-1, -1]");
  CHECK_FAILS(squeeze(x, 0), "squeeze", "[2, 3]");
  CHECK_FAILS(unsqueeze(x, 3), "unsqueeze", "[2, 3]", "3");
  CHECK_FAILS(permute(x, {0, 0}), "permute", "[0, 0]");
  CHECK_FAILS(broadcast_to(x, {3, 3}), "broadcast_to", "[2, 3]", "[3, 3]");
  CHECK_FAILS(x[2], "no entry 2", "[2, 3]");
  CHECK_FAILS(slice(x, 0, 0, 2, -1), "slice", "step");
  CHECK_FAILS(cat({x, zeros({2, 2})}), "cat", "[2, 3]", "[2, 2]");
  CHECK_FAILS(cat({}), "cat", "no parts");
  CHECK_FAILS(stack({x, transpose(x)}), "stack", "[3, 2]");
  CHECK_FAILS(split(x, {1, 1}, 1), "split", "[2, 3]");
  CHECK_FAILS(chunk(x, 2, 1), "chunk", "2 equal pieces");
  CHECK_FAILS(sum(x, 2), "sum", "[2, 3]", "no axis 2");
  CHECK_FAILS(mean(x, {1, -1}), "mean", "twice");
  CHECK_FAILS(max(zeros({0})), "max", "[0]");
  CHECK_FAILS(argmax(zeros({2, 0})), "argmax", "[2, 0]");
  CHECK_FAILS(argmin(x, 2), "argmin", "no axis 2");
  CHECK_FAILS(top_k(x, 4), "top_k", "4", "[2, 3]");
  CHECK_FAILS(gather(x, 0, zeros({2, 2}, {DType::int64})), "gather", "[2, 3]", "[2, 2]");
  CHECK_FAILS(masked_fill(x[0], x > 0, 1), "masked_fill", "[2, 3]", "[3]");
  CHECK_FAILS(layer_norm(x, zeros({2})), "layer_norm", "[2, 3]", "[2]");
  CHECK_FAILS(repad(x, {1, 2}, Padding::left), "2 lengths", "batch of 3");
  CHECK_FAILS(Packing(3, 2).pack(zeros({2, 3, 1})), "pack", "[3, 2, width]", "[2, 3, 1]");
  CHECK_FAILS(padding_mask({4}, 3), "length 4", "3");
  CHECK_FAILS(x + Tensor(), "undefined");
}

TEST_CASE("bad dtypes and options are named with the op") {
  const Tensor x = zeros({2, 2}), ids = zeros({2, 2}, {DType::int64});
  CHECK_FAILS(matmul(x, cast(x, DType::float64)), "matmul", "float32", "float64");
  CHECK_FAILS(matmul(ids, ids), "matmul", "int64");
  CHECK_FAILS(softmax(ids), "softmax", "int64");
  CHECK_FAILS(where(x, 1, 2), "where", "bool", "float32");
  CHECK_FAILS(x & x, "bool", "float32");
  CHECK_FAILS((x > 0) - (x > 0), "subtract", "bool");
  CHECK_FAILS(rand({2}, {DType::int64}), "rand", "int64");
  CHECK_FAILS(randint({2}, 3, 3), "randint");
  CHECK_FAILS(dropout(x, 1.5), "dropout", "1.5");
  CHECK_FAILS(sample(x, {.temperature = -1}), "temperature", "-1");
  CHECK_FAILS(sample(x, {.top_p = 0}), "top_p");
  CHECK_FAILS(sample(tensor<float>({{0, 1}, {NAN, 1}})), "sample", "NaN");
  CHECK_FAILS(sample(tensor<float>({{0, 1}, {-INFINITY, -INFINITY}})), "sample", "-infinity");
}

TEST_CASE("bad ids are named on every device, wherever they were made, and the next call works") {
  for_each_device([](Device device) {
    const Tensor x = counting({5, 5}, device);
    const Tensor good = tensor<Index>({0, 4, 1, 1, 2}, device);
    const Tensor overwritten = clone(good);
    overwritten[1].assign(tensor<Index>(7));
    for (const auto& bad : std::initializer_list<std::pair<Tensor, const char*>>{
             {tensor<Index>({0, 0, -1, 0, 0}, device), "id -1"},
             {tensor<std::int32_t>({0, 5, 0, 0, 0}, device), "id 5"},
             {full({5}, Index{1} << 32, like(good)), "id 4294967296"},
             {good + 1, "id 5"},
             {index_add(good, 0, good, good), "id 6"},
             {overwritten, "id 7"}}) {
      const Tensor& ids = bad.first;
      CHECK_FAILS(lookup(x, ids), "lookup", bad.second, "5 entries");
      CHECK_FAILS(index_select(x, 1, ids), "index_select", bad.second);
      CHECK_FAILS(index_add(x, 1, ids, x), "index_add", bad.second);
      CHECK_FAILS(gather(x[0], 0, ids), "gather", bad.second);
      CHECK_FAILS(scatter_add(x[0], 0, ids, x[0]), "scatter_add", bad.second);
      CHECK_FAILS(one_hot(ids, 5), "one_hot", bad.second);
      CHECK_FAILS(surprisal(x, ids), "surprisal", bad.second);
    }
    CHECK_FAILS(lookup(x, x), "lookup", "float32");
    CHECK(same(lookup(x, tensor<Index>({9, 4}, device)[1]), x[4]));
  });
}

}  // namespace
}  // namespace ferry::test
