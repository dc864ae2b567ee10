// Layers: their gradients, first values, modes, handling of padding, and errors.
#include "gradients.h"

namespace ferry::test {
namespace {

constexpr std::array cells{Cell::lstm, Cell::gru, Cell::rnn};
constexpr std::array scores{nn::Score::dot, nn::Score::general, nn::Score::additive};

/// All the tensors of a result as one vector.
template <class Nest>
Tensor joined(const Nest& result) {
  Tensors parts;
  for (const auto& part : state_dict(result)) parts.push_back(flatten(part.tensor));
  return cat(parts);
}

/// Checks `run` for the inputs and all parameters of the layer, which is put beside them.
template <class Layer, class Run>
Verdict differentiates(Layer& layer, Tensors leaves, Device device, const Run& run) {
  set_precision(DType::float64, layer);
  layer.to(device);
  for (const Tensor& parameter : layer.parameters()) leaves.push_back(parameter);
  const GradientCheck check = check_gradients([&] { return joined(run()); }, leaves);
  return {check ? "" : check.report};
}

TEST_CASE("a layer on many rows of a small table equals one on a copy of those rows") {
  for_each_device([](Device device) {
    nn::LookupTable table(3, 4);
    nn::GRU gru(4, 5);
    to(device, table, gru);
    const Tensor ids = randint({5, 4}, 0, 3, device);
    const Tensor other_ids = randint({5, 4}, 0, 3, device);
    const auto negated_gradient = [](const Tensor& x) {
      return custom_function(
          {x}, [](const Tensors& in) { return in[0]; },
          [](const Tensor& dy, const Tensors&, const Tensor&) { return Tensors{-dy}; });
    };
    const auto unrecorded = [](const auto& make) {
      const NoGrad no_grad;
      return make();
    };
    // Each makes rows that a shortcut through the table could mistake for a plain lookup.
    const std::function<Tensor()> makers[] = {
        [&] { return table(ids); },
        [&] { return reshape(table(ids), {2, 10, 4}); },
        [&] { return lookup(table.weight, ids, 1); },
        [&] { return lookup(table.weight, ids, -1); },
        [&] { return lookup(table.weight, transpose(reshape(ids, {4, 5})), 0); },
        [&] { return table(ids).detach(); },
        [&] { return negated_gradient(table(ids)); },
        [&] { return unrecorded([&] { return table(ids); }); },
        [&] { return unrecorded([rows = table(ids)] { return reshape(rows, {2, 10, 4}); }); },
        [&] {
          const Tensor rows = table(ids);
          rows.detach()[0].assign(ones({}));
          return rows;
        },
        [&] {
          const Tensor changing = clone(ids);
          const Tensor rows = lookup(table.weight.detach(), changing);
          changing.assign(other_ids);
          return rows;
        },
        [&] {
          const Tensor changing = clone(table.weight.detach());
          const Tensor rows = lookup(changing, ids);
          changing.assign(zeros({}));
          return rows;
        }};
    for (const auto& make : makers) {
      const auto results = [&](const Tensor& rows, std::optional<Padding> side) {
        std::vector<Index> lengths(rows.size(1));
        for (Index i = 0; i < rows.size(1); ++i) lengths[i] = (i + 1) % (rows.size(0) + 1);
        const Tensor output = (side ? gru(rows, Lengths(lengths, *side)) : gru(rows)).output;
        sum(square(output)).backward();
        const Tensor of_table = table.weight.grad();
        const Tensors all{output, gru.weights(0).weight_ih.grad(),
                          of_table.defined() ? of_table : zeros({})};
        table.clear_grad();
        gru.clear_grad();
        return all;
      };
      for (const auto side : {std::optional<Padding>(), {Padding::left}, {Padding::right}}) {
        CHECK(near_state(results(make(), side), results(clone(make()), side)));
      }
    }
  });
}

TEST_CASE("a layer's gradient depends only on the rows that it was given, as they were then") {
  for_each_device([](Device device) {
    nn::GRU gru(4, 5);
    nn::Linear dense(4, 5);
    to(device, gru, dense);
    const Lengths lengths{6, 3, 1, 5};
    for (const bool is_recurrent : {false, true}) {
      const Tensor table = randn({5, 4}, {.device = device});
      slice(table, 0, 3).assign(full({}, NAN));
      const Tensor real = randint({6, 4}, 0, 3, device);
      const Tensor ids = is_recurrent ? fill_padding(real, lengths, 4) : real;
      const auto loss = [&](const Tensor& rows) {
        return sum(square(is_recurrent ? gru(rows, lengths).output : dense(rows)));
      };
      const auto gradient = [&](const Tensor& total) {
        const Tensor& weight = is_recurrent ? gru.weights(0).weight_ih : dense.weight;
        weight.clear_grad();
        total.backward();
        return weight.grad();
      };
      const Tensor expected = gradient(loss(clone(lookup(table, ids, 4))));
      const Tensor total = loss(lookup(table, ids, 4));
      for (const Tensor& changed : {table, ids}) changed.assign(zeros({}));
      const Tensor found = gradient(total);
      CHECK(all(isfinite(found)).item<bool>());
      CHECK(near(found, expected, 1e-5));
    }
  });
}

TEST_CASE("without gradients, a step on a table's rows sees every change to the weights") {
  for_each_device([](Device device) {
    nn::LookupTable table(5, 4, {.padding = 0});
    nn::LookupTable other(5, 4);
    nn::LSTM lstm(4, 3, {.layers = 2});
    to(device, table, other, lstm);
    const NoGrad no_grad;
    const auto check_rows = [&](const Tensor& rows) {
      for (int step = 0; step < 40; ++step) lstm.step(rows);  // until their product is kept
      CHECK(near(lstm.step(rows).output, lstm.step(clone(rows)).output, 1e-6));
    };
    const Tensor ids = tensor<Index>({3, 0}, device);
    for (const Tensor& weight : nn::parameters(std::tie(table, lstm))) {
      check_rows(table(ids));
      weight.assign(randn(weight.shape()));
      CHECK(near(lstm.step(table(ids)).output, lstm.step(clone(table(ids))).output, 1e-6));
      check_rows(table(ids));
    }
    check_rows(other(ids));
    check_rows(lookup(slice(other.weight, 0, 1, 5), ids));
    check_rows(lookup(slice(other.weight, 0, 0, 4), ids));
    check_rows(other(ids + 1));
  });
}

TEST_CASE("freezing some layers of a stack leaves the gradients of the others as they were") {
  for_each_device([](Device device) {
    nn::GRU gru(2, 3, {.layers = 3, .bidirectional = true});
    gru.to(device);
    const Tensor x = randn({4, 2, 2});
    const auto gradients = [&] {
      gru.clear_grad();
      sum(square(gru(x, {4, 2}).output)).backward();
      Tensors all;
      for (const Tensor& weight : gru.parameters()) all.push_back(weight.grad());
      return all;
    };
    const Tensors expected = gradients();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      gru.freeze().parameters()[i].set_requires_grad();
      CHECK(near(gradients()[i], expected[i], 1e-6));
    }
  });
}

TEST_CASE("a device that differs from the CPU, or fails, is found out") {
  const auto finding = [](const std::function<Tensor(bool)>& value) {
    return compare_with_cpu("it", Device::sim(),
                            [&](Device device) { return Tensors{value(device.is_host())}; })
        .fault;
  };
  CHECK(finding([](bool) { return randn({3}); }).empty());
  CHECK(contains(finding([](bool host) { return full({3}, host ? 1 : 1.001); }), {"off by"}));
  CHECK(
      contains(finding([](bool host) { return full({3}, host ? 1 : not_a_number); }), {"off by"}));
  CHECK(
      contains(finding([](bool host) { return reshape(ones({3}), {host ? 3 : 2}); }), {"reshape"}));
}

TEST_CASE("gradients of the basic layers") {
  for_each_device([](Device device) {
    nn::Sequential net(nn::LookupTable(4, 3), nn::Linear(3, 4), nn::LayerNorm(4), nn::ReLU(),
                       nn::Dropout(0.3), nn::Linear(4, 3, {.bias = false}),
                       nn::LayerNorm(3, {.affine = false}), nn::Sigmoid());
    const Tensor ids = tensor<Index>({{0, 3, 3}, {1, 0, 2}});
    CHECK(differentiates(net, {}, device, [&] { return net(ids); }));
  });
}

TEST_CASE("gradients of recurrent layers") {
  for_each_device([](Device device) {
    for (const Cell cell : cells) {
      INFO(gate_count(cell), " gates");
      const Tensor x = variable({3, 3, 2}, device), h = variable({4, 3, 2}, device);
      const RecurrentState state{h, cell == Cell::lstm ? variable({4, 3, 2}, device) : Tensor()};
      Tensors inputs = nn::parameters(state);
      inputs.push_back(x);

      nn::Recurrent both(cell, 2, 2, {.layers = 2, .bidirectional = true, .dropout = 0.3});
      CHECK(differentiates(both, inputs, device, [&] { return both(x, {2, 3, 0}, state); }));
      nn::Recurrent plain(cell, 2, 3, {.layers = 2, .bias = false});
      CHECK(differentiates(plain, {x}, device, [&] { return plain(x).output; }));
      CHECK(differentiates(plain, {x}, device, [&] { return plain(x).state.h; }));
      CHECK(differentiates(plain, {x}, device,
                           [&] { return plain.step(x[1], plain.step(x[0]).state); }));
    }
  });
}

TEST_CASE("gradients of attention") {
  for_each_device([](Device device) {
    const Tensor queries = variable({2, 3, 4}, device), values = variable({3, 3, 4}, device);
    const Tensor padding = padding_mask({2, 0, 3}, 3);
    for (const nn::Score score : scores) {
      nn::Attention layer(score, 4);
      CHECK(differentiates(layer, {queries, values}, device, [&] {
        const auto memory = layer.remember(values, padding);
        return std::pair(layer(queries, memory),
                         layer(queries[0], memory.select(tensor<Index>({2, 2, 0}))));
      }));
    }
    nn::MultiHeadAttention heads(4, 2, {.dropout = 0.2});
    CHECK(differentiates(heads, {queries, values}, device, [&] {
      return std::pair(heads(values, {.causal = true, .padding = padding}),
                       heads(queries, values, -values, {.padding = padding}));
    }));
  });
}

/// Checks that the values look uniform within the bound.
void check_uniform(const Tensor& x, double bound) {
  CHECK(max(abs(x)).item() <= bound * (1 + 1e-6));
  const double error = 4 / std::sqrt(x.count());
  CHECK(near(mean(x) / bound, 0, error));
  CHECK(near(3 * mean(square(x / bound)), 1, error / 2));
}

TEST_CASE("first values are drawn as PyTorch draws them") {
  manual_seed(1);
  for (const Tensor& p : nn::Linear(25, 900).parameters()) check_uniform(p, 0.2);
  for (const Cell cell : cells) {
    const nn::Recurrent layer(cell, 7, 256, {.bidirectional = true});
    for (const Tensor& p : layer.parameters()) check_uniform(p, 1.0 / 16);
  }
  const nn::MultiHeadAttention heads(96, 4);
  check_uniform(heads.in_proj_weight, 0.125);
  check_uniform(heads.out_proj.weight, 1 / std::sqrt(96));
  CHECK(!any(cat({heads.in_proj_bias, heads.out_proj.bias})).item<bool>());

  const nn::LookupTable table(200, 100, {.padding = 3});
  CHECK(near(mean(table.weight), 0, 0.03));
  CHECK(near(variance(table.weight), 1, 0.03));
  CHECK(same(table.weight[3], zeros({100})));
  CHECK(same(joined(nn::LayerNorm(2)), {1, 1, 0, 0}));

  manual_seed(2);
  const nn::Linear first(3, 3), second(3, 3);
  manual_seed(2);
  CHECK(near_state(nn::Linear(3, 3), first, 0));
  CHECK(!near_state(second, first));
}

TEST_CASE("a pretrained table is a copy, and may be frozen") {
  const Tensor vectors = tensor<float>({{1, 2}, {3, 4}});
  nn::LookupTable table(vectors, {.padding = 0, .frozen = true});
  vectors.assign(zeros({}));
  CHECK(same(table(arange(2)), {{1, 2}, {3, 4}}));
  CHECK(!table(arange(2)).requires_grad());
  sum(table.freeze(false)(arange(2))).backward();
  CHECK(same(table.weight.grad(), {{0, 0}, {1, 1}}));
}

TEST_CASE("train and eval reach every layer that has a mode") {
  struct Noisy : nn::Module<Noisy> {
    nn::GRU gru{4, 4, {.layers = 2, .dropout = 0.5}};
    std::optional<nn::MultiHeadAttention> heads{{4, 2, {.dropout = 0.5}}};
    nn::Sequential<nn::Dropout> drop{nn::Dropout(0.5)};
    FERRY_MEMBERS(gru, heads, drop);

    Tensors forward(const Tensor& x) const { return {gru(x).output, (*heads)(x).output, drop(x)}; }
  } model;
  const Tensor x = randn({5, 3, 4});
  for (const bool training : {false, true}) {
    model.train(training);
    const Tensors first = model(x), second = model(x);
    for (std::size_t i = 0; i < first.size(); ++i) CHECK(!same(first[i], second[i]) == training);
  }
}

/// The gradients of the nest's leaves, which are then cleared.
template <class Nest>
Tensor take_gradients(const Nest& nest) {
  Tensors gradients;
  for (const Tensor& leaf : nn::parameters(nest)) {
    gradients.push_back(leaf.grad());
    leaf.clear_grad();
  }
  return joined(gradients);
}

TEST_CASE("a bidirectional batch of lengths 3, 1, 5 equals three runs alone") {
  for_each_device([](Device device) {
    for (const Cell cell : cells) {
      nn::Recurrent encoder(cell, 2, 3, {.layers = 2, .bidirectional = true});
      encoder.to(device);
      const Lengths lengths{3, 1, 5};
      const Tensor padding = unsqueeze(transpose(padding_mask(lengths, 6)), 2);
      const Tensor x = masked_fill(randn({6, 3, 2}), padding, not_a_number).set_requires_grad();

      const auto [output, state] = encoder(x, lengths);
      sum(sin(joined(state))).backward();
      const Tensor together = take_gradients(encoder), dx = take_gradients(x);
      for (Index i = 0; i < 3; ++i) {
        const auto column = [i](const Tensor& t) { return slice(t, 1, i, i + 1); };
        const RecurrentResult alone = encoder(slice(column(x), 0, 0, lengths[i]));
        CHECK(near(slice(column(output), 0, 0, lengths[i]), alone.output));
        CHECK(!any(slice(column(output), 0, lengths[i])).item<bool>());
        CHECK(near(column(state.h), alone.state.h));
        if (cell == Cell::lstm) CHECK(near(column(state.c), alone.state.c));
        sum(sin(joined(alone.state))).backward();
      }
      CHECK(near(together, take_gradients(encoder)));
      CHECK(near(dx, take_gradients(x)));
    }
  });
}

TEST_CASE("additive attention to a memory that is too large for all queries at once") {
  const nn::Attention attention(nn::Score::additive, 32);
  const auto memory = map_tensors(attention.remember(randn({1 << 16, 2, 32}), Lengths{1 << 16, 9}),
                                  [](const Tensor& x) { return x.detach(); });
  const Tensor queries = randn({5, 2, 32}).set_requires_grad();
  const Tensor together = attention.look(queries, memory).output;
  sum(together).backward();
  const Tensor gradient = queries.grad();
  queries.clear_grad();
  for (const Index i : {0, 3, 4}) {
    const Tensor alone = attention.look(queries[i], memory).output;
    sum(alone).backward();
    CHECK(near(together[i], alone));
    CHECK(near(gradient[i], queries.grad()[i]));
  }
}

TEST_CASE("left and right padding give the same results, with and without gradients") {
  for_each_device([](Device device) {
    for (const Cell cell : cells) {
      nn::Recurrent encoder(cell, 2, 2, {.bidirectional = true});
      nn::Attention attention(nn::Score::additive, 4);
      Tensor x = randn({6, 3, 2}).set_requires_grad();
      to(device, encoder, attention, x);
      const auto run = [&](Padding side) {
        const Lengths lengths({3, 1, 5}, side);
        const auto [output, state] = encoder(repad(x, {3, 1, 5}, side, 9), lengths);
        const auto memory = attention.remember(output, lengths);
        return joined(std::tuple(repad(output, lengths, Padding::right), state,
                                 attention(cat(unbind(state.h), 1), memory).output));
      };
      const auto gradients = [&](Padding side) {
        sum(sin(run(side))).backward();
        return take_gradients(std::tie(encoder, attention, x));
      };
      CHECK(near(gradients(Padding::left), gradients(Padding::right)));
      const Tensor recorded = run(Padding::right);
      const NoGrad no_grad;
      CHECK(near(run(Padding::left), recorded));
    }
  });
}

TEST_CASE("empty sequences and batches pass their state through") {
  for_each_device([](Device device) {
    nn::LSTM lstm(2, 3, {.bidirectional = true});
    lstm.to(device);
    const RecurrentState initial{randn({2, 2, 3}).set_requires_grad(), randn({2, 2, 3})};
    for (const Index steps : {0, 4}) {
      const auto [output, state] = lstm(ones({steps, 2, 2}), {0, 0}, initial);
      CHECK(same(output, zeros({steps, 2, 6})));
      CHECK(near_state(state, initial, 0));
      (sum(state.h) + sum(output)).backward();
      CHECK(same(take_gradients(initial), ones({12})));
    }
    const Tensor nothing = lstm(ones({4, 0, 2})).output;
    CHECK(nothing.shape() == Shape{4, 0, 6});
    sum(nothing).backward();
    CHECK(!any(take_gradients(lstm)).item<bool>());
  });
}

TEST_CASE("a wholly masked source gives zero weights and finite gradients") {
  for_each_device([](Device device) {
    const Tensor x = randn({3, 2, 4}).set_requires_grad();
    const Tensor padding = padding_mask({0, 2}, 3);
    const auto check = [&](const auto& layer, const Attended& attended) {
      CHECK(!any(attended.weights[0]).item<bool>());
      CHECK(near(sum(attended.weights[1], -1),
                 ones(attended.weights[1].shape().without(attended.weights.rank() - 2))));
      sum(attended.output).backward();
      CHECK(all(isfinite(attended.output)).template item<bool>());
      CHECK(all(isfinite(take_gradients(layer))).template item<bool>());
      CHECK(all(isfinite(take_gradients(x))).template item<bool>());
    };
    for (const nn::Score score : scores) {
      const auto layer = to(device, nn::Attention(score, 4));
      check(layer, layer(x[0], layer.remember(x, padding)));
    }
    const auto heads = to(device, nn::MultiHeadAttention(4, 2));
    check(heads, heads(x, {.causal = true, .padding = padding}));
  });
}

TEST_CASE("layers name what is wrong with their sizes and inputs") {
  CHECK_FAILS(nn::Linear(0, 3), "Linear", "inputs", "0");
  CHECK_FAILS(nn::LookupTable(3, 2, {.padding = 3}), "LookupTable", "padding id 3");
  CHECK_FAILS(nn::Dropout(-0.1), "Dropout", "-0.1");
  CHECK_FAILS(nn::GRU(2, 3, {.layers = 0}), "GRU", "layers");
  CHECK_FAILS(nn::MultiHeadAttention(5, 2), "width 5", "2 heads");
  CHECK_FAILS(nn::Linear(2, 3)(zeros({4, 3})), "[4, 3]", "[3, 2]");
  CHECK_FAILS(nn::Linear(2, 3)(arange(2)), "int64", "float32");
  CHECK_FAILS(nn::LayerNorm(2)(zeros({3})), "LayerNorm", "2", "[3]");

  const nn::LSTM lstm(2, 3);
  const Tensor x = zeros({5, 4, 2});
  CHECK_FAILS(lstm(zeros({5, 2})), "LSTM", "[time, batch, 2]", "[5, 2]");
  CHECK_FAILS(lstm.step(x), "LSTM", "[batch, 2]");
  CHECK_FAILS(lstm(x, {5, 5, 5, 5, 5}), "LSTM", "5 lengths", "batch of 4");
  CHECK_FAILS(lstm(x, {1, 2, 6, 3}), "LSTM", "length 6");
  CHECK_FAILS(lstm(x, {zeros({4, 3}), {}}), "LSTM", "[1, 4, 3]", "[4, 3]");
  CHECK_FAILS(nn::GRU(2, 3)(x, lstm(x).state), "only an LSTM");
  CHECK_FAILS(nn::RNN(2, 3, {.bidirectional = true}).step(x[0]), "RNN", "bidirectional");

  const nn::Attention attention(nn::Score::dot, 2);
  CHECK_FAILS(attention.remember(x, zeros({5, 4}) > 0), "[4, 5]", "[5, 4]");
  CHECK_FAILS(attention(zeros({5, 2}), attention.remember(x)), "queries", "[4, 2]", "[5, 2]");
  const nn::MultiHeadAttention heads(2, 1);
  CHECK_FAILS(heads(x, {.scores = zeros({4, 4})}), "mask", "[4, 4]");
  CHECK_FAILS(heads(x, x, zeros({3, 4, 2})), "values", "[3, 4, 2]");
}

}  // namespace
}  // namespace ferry::test
