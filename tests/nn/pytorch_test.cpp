// Values and gradients against PyTorch's, which make_pytorch_results.py has recorded.
#include "support.h"

namespace ferry::test {
namespace {

using Named = std::map<std::string, Tensor>;

/// One case of the file. Its inputs stay on the CPU, wherever the module is.
class Recorded {
 public:
  explicit Recorded(std::string name) : name_(std::move(name)), inputs_(with_role("in")) {
    for (const auto& [key, gradient] : with_role("grad")) {
      if (inputs_.contains(key)) inputs_[key].set_requires_grad();
    }
  }

  /// Undefined when the case has no such input.
  Tensor operator[](const std::string& input) const {
    return inputs_.contains(input) ? inputs_.at(input) : Tensor();
  }
  Tensor output(const std::string& name) const { return with_role("out").at(name); }

  template <class Layer>
  Layer loaded(Layer layer, Device device) {
    Archive archive;
    for (const auto& [name, value] : with_role("param")) archive.tensors.push_back({name, value});
    load(archive, layer);
    for (const auto& [name, parameter] : layer.named_parameters()) inputs_[name] = parameter;
    to(device, layer);
    return layer;
  }

  /// Compares the outputs that are defined, and then the gradients through them.
  void check(Tensors outputs) const {
    INFO(name_);
    std::erase_if(outputs, [](const Tensor& y) { return !y.defined(); });
    REQUIRE(outputs.size() == with_role("out").size());
    Tensors terms;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      INFO("output ", i);
      const Tensor y = flatten(outputs[i]);
      CHECK(near(outputs[i], output(std::to_string(i))));
      terms.push_back(y * cos(arange(y.count(), y.device())));
    }
    sum(cat(terms)).backward();
    for (const auto& gradient : with_role("grad")) {
      INFO("the gradient of ", gradient.first);
      CHECK(near((*this)[gradient.first].grad(), gradient.second));
    }
  }

 private:
  Named with_role(const std::string& role) const {
    static const Archive file = read_safetensors(data_file("nn/pytorch.safetensors"));
    const std::string prefix = name_ + '/' + role + '/';
    Named found;
    for (const auto& [name, value] : file.tensors) {
      if (name.starts_with(prefix)) found[name.substr(prefix.size())] = value.detach();
    }
    return found;
  }

  std::string name_;
  Named inputs_;
};

const std::array reductions{Reduce::mean, Reduce::sum, Reduce::none};

TEST_CASE("the basic layers match PyTorch") {
  for_each_device([](Device device) {
    const auto check = [device](const char* name, auto layer) {
      Recorded recorded(name);
      recorded.check({recorded.loaded(std::move(layer), device)(recorded["x"])});
    };
    check("lookup", nn::LookupTable(5, 3, {.padding = 2}));
    check("linear", nn::Linear(4, 3));
    check("linear-no-bias", nn::Linear(4, 3, {.bias = false}));
    check("layer-norm", nn::LayerNorm(4, {.eps = 0.1}));
    check("sequential", nn::Sequential(nn::Linear(4, 5), nn::GELU(), nn::LayerNorm(5), nn::SiLU(),
                                       nn::Linear(5, 2), nn::Tanh()));
  });
}

template <class Layer>
void check_recurrent(const std::string& cell, Device device) {
  const auto check = [&](const char* kind, const nn::RecurrentOptions& options, const auto& run) {
    Recorded r(cell + kind);
    const auto [output, state] =
        run(r.loaded(Layer(2, 3, options), device), r["x"], RecurrentState{r["h"], r["c"]});
    r.check({output, state.h, state.c});
  };
  const auto whole = [](const Layer& layer, const Tensor& x, const RecurrentState& state) {
    return layer(x, state);
  };
  const auto by_steps = [](const Layer& layer, const Tensor& x, RecurrentState state) {
    Tensors outputs;
    for (const Tensor& x_t : unbind(x)) {
      const RecurrentResult result = layer.step(x_t, state);
      outputs.push_back(result.output);
      state = result.state;
    }
    return RecurrentResult{stack(outputs), state};
  };
  check("-no-bias", {.bias = false}, whole);
  check("-no-bias", {.bias = false}, by_steps);
  check("-stacked", {.layers = 2}, whole);
  check("-stacked", {.layers = 2}, by_steps);
  check("-ragged", {.layers = 2, .bidirectional = true},
        [](const Layer& layer, const Tensor& x, const RecurrentState& state) {
          return layer(x, {3, 1, 5}, state);
        });
}

TEST_CASE("recurrent layers match PyTorch, whole and step by step") {
  for_each_device([](Device device) {
    check_recurrent<nn::LSTM>("lstm", device);
    check_recurrent<nn::GRU>("gru", device);
    check_recurrent<nn::RNN>("rnn", device);
  });
}

TEST_CASE("attention matches PyTorch, for all queries at once and one by one") {
  for_each_device([](Device device) {
    for (const auto& [name, score] : {std::pair{"attention-dot", nn::Score::dot},
                                      {"attention-general", nn::Score::general},
                                      {"attention-additive", nn::Score::additive}}) {
      for (const bool at_once : {true, false}) {
        Recorded r(name);
        const auto layer = r.loaded(nn::Attention(score, 4), device);
        const auto memory = layer.remember(r["values"], Lengths{3, 1, 5});
        if (at_once) {
          const auto [output, weights] = layer(r["queries"], memory);
          r.check({output, weights});
        } else {
          const auto first = layer(r["queries"][0], memory), next = layer(r["queries"][1], memory);
          r.check({stack({first.output, next.output}), stack({first.weights, next.weights})});
        }
      }
    }
  });
}

TEST_CASE("multi-head attention matches PyTorch under each kind of mask") {
  for_each_device([](Device device) {
    const Tensor padding = padding_mask({3, 1, 5}, 5);
    for (const auto& mask : {nn::AttentionMask{.causal = true, .padding = padding},
                             nn::AttentionMask{.padding = padding, .scores = causal_mask(5, 5)}}) {
      Recorded r("self-attention");
      const auto [output, weights] = r.loaded(nn::MultiHeadAttention(4, 2), device)(r["x"], mask);
      r.check({output, weights});
    }
    Recorded r("cross-attention");
    const auto layer = r.loaded(nn::MultiHeadAttention(4, 2, {.bias = false}), device);
    const auto [output, weights] = layer(r["q"], r["k"], r["v"], {.scores = r["mask"]});
    r.check({output, weights});
  });
}

TEST_CASE("losses match PyTorch under all options") {
  for_each_device([](Device device) {
    const auto check = [device](const char* name, const auto& losses) {
      const Recorded r(name);
      Tensors outputs;
      losses(copy_to(device, r["x"]), r["targets"], r["weight"], outputs);
      r.check(outputs);
    };
    using In = const Tensor&;
    check("cross-entropy", [](In x, In targets, In weight, Tensors& outputs) {
      for (const auto ignore : {std::optional<Index>(), std::optional<Index>(1)}) {
        for (const Tensor& w : {Tensor(), weight}) {
          for (const double smoothing : {0.0, 0.2}) {
            for (const Reduce reduce : reductions) {
              outputs.push_back(cross_entropy(x, targets, {ignore, w, smoothing, reduce}));
            }
          }
        }
      }
    });
    check("nll", [](In x, In targets, In weight, Tensors& outputs) {
      for (const Reduce reduce : reductions) {
        outputs.push_back(nll_loss(x, targets, {.ignore = 1, .weight = weight, .reduce = reduce}));
      }
    });
    check("mse", [](In x, In targets, In /*weight*/, Tensors& outputs) {
      for (const Reduce reduce : reductions) outputs.push_back(mse_loss(x, targets, reduce));
    });
    check("binary", [](In x, In targets, In weight, Tensors& outputs) {
      for (const Reduce reduce : reductions) {
        outputs.insert(
            outputs.end(),
            {binary_cross_entropy(sigmoid(x), targets, {weight, {}, reduce}),
             binary_cross_entropy_with_logits(x, targets, {.reduce = reduce}),
             binary_cross_entropy_with_logits(x, targets, {weight, weight + 1, reduce})});
      }
    });
  });
}

TEST_CASE("optimizers and clipping match PyTorch over five steps") {
  for_each_device([](Device device) {
    const auto check = [device](const std::string& name, const auto& options,
                                const std::function<void(const Tensors&)>& clip = {}) {
      INFO(name);
      Recorded r("training");
      const auto model = r.loaded(nn::Linear(3, 2), device);
      nn::Optimizer optimizer(model, nn::Rule::of(options));
      for (const Tensor& batch : unbind(r["x"])) {
        mean(square(model(batch) - 1)).backward();
        if (clip) clip(model.parameters());
        optimizer.step();
      }
      CHECK(near(cat({flatten(model.weight), model.bias}), r.output(name), 1e-6));
    };
    using namespace nn;
    check("sgd", SGDOptions{.lr = 0.1, .weight_decay = 0.2});
    check("momentum", SGDOptions{.lr = 0.1, .momentum = 0.8});
    check("nesterov",
          SGDOptions{.lr = 0.1, .momentum = 0.8, .nesterov = true, .weight_decay = 0.2});
    check("adam", AdamOptions{});
    check("adam-options",
          AdamOptions{.lr = 0.1, .beta1 = 0.7, .beta2 = 0.9, .eps = 0.05, .weight_decay = 0.2});
    check("adamw", AdamWOptions{.lr = 0.1});
    check("rmsprop", RMSpropOptions{});
    check("rmsprop-options",
          RMSpropOptions{.alpha = 0.8, .eps = 0.05, .momentum = 0.5, .weight_decay = 0.2});
    check("by-norm", SGDOptions{.lr = 0.1, .weight_decay = 0.2, .clip_norm = 2});
    check("by-norm", SGDOptions{.lr = 0.1, .weight_decay = 0.2},
          [](const Tensors& parameters) { clip_grad_norm(parameters, 2); });
    check("by-value", SGDOptions{.lr = 0.1},
          [](const Tensors& parameters) { clip_grad_value(parameters, 0.5); });
    check("scheduled", AdamWOptions{.lr = 0.1, .schedule = step_decay(2, 0.5)});
  });
}

TEST_CASE("schedules match PyTorch's") {
  const auto check = [](const std::string& name, const nn::Schedule& schedule) {
    INFO(name);
    std::vector<double> factors(10);
    for (Index step = 0; step < 10; ++step) factors[step] = schedule(step);
    CHECK(near(tensor(factors), Recorded("schedules").output(name)));
  };
  check("step", nn::step_decay(3, 0.5));
  check("exponential", nn::exponential_decay(0.9));
  check("linear", nn::linear_decay(0, 6, 0.2));
  check("cosine", nn::cosine_decay(9, 0.1));
  check("warmup", nn::warmup(4));
}

}  // namespace
}  // namespace ferry::test
