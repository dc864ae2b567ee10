#include <ferry/core/backend.h>
#include <ferry/core/error.h>
#include <ferry/nn/attention.h>
#include <ferry/nn/device_check.h>
#include <ferry/nn/loss.h>
#include <ferry/nn/optimizer.h>
#include <ferry/nn/recurrent.h>
#include <ferry/ops/custom.h>
#include <ferry/ops/index.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/normalize.h>
#include <ferry/ops/random.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

#include <future>

namespace ferry {
namespace {

/// Of the largest value. It passes float32's rounding and fails TF32's.
constexpr double tolerance = 2e-4;

/// Makes the inputs of one comparison, and collects their gradients.
class Trial {
 public:
  Trial(Device device, Index width) : device(device), width(width) {}

  Tensor input(const Shape& shape) {
    return leaves_.emplace_back(randn(shape, {.device = device}).set_requires_grad());
  }
  Tensor ids(const Shape& shape, Index count) const { return randint(shape, 0, count, device); }

  template <class Layer>
  Layer placed(Layer layer) {
    to(device, layer);
    leaves_.append_range(nn::parameters(layer));
    return layer;
  }

  Tensors with_gradients(Tensors results) const {
    Tensor loss = zeros({}, {.device = device});
    for (const Tensor& result : results) {
      if (result.requires_grad()) loss += sum(result * randn(result.shape(), like(result)));
    }
    if (loss.requires_grad()) loss.backward();
    for (const Tensor& leaf : leaves_) results.push_back(leaf.grad());
    std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
    return results;
  }

  const Device device;
  const Index width;

 private:
  Tensors leaves_;
};

Tensors elementwise(Trial& t) {
  const Tensor a = t.input({3, t.width});
  const Tensor b = t.input({t.width});
  return {a * b - a / (2 + abs(b)),
          tanh(a) + sigmoid(transpose(t.input({t.width, 3}))),
          gelu(a),
          where(a > 0, exp(a), b),
          log(softplus(a)),
          cast(a > b, DType::int64) * 3};
}

Tensors reductions(Trial& t) {
  const Tensor x = t.input({20, t.width, 3});
  return {sum(square(x)),        mean(x, 1),   max(x, 0),
          min(flatten(x, 1), 1), cumsum(x, 0), layer_norm(transpose(x))};
}

Tensors products(Trial& t) {
  const Tensor a = t.input({2, 7, t.width});
  return {linear(a, t.input({19, t.width}), t.input({19})), matmul(a, transpose(a)),
          matmul(transpose(a[0]), t.input({7})), matmul(t.input({1, 7}), a)};
}

Tensors indexing(Trial& t) {
  const Tensor x = t.input({11, t.width});
  return {lookup(x, t.ids({2 * t.width}, 11), 0), gather(x, 1, t.ids({11, 5}, t.width)),
          index_select(x, 1, t.ids({4}, t.width)), cat({x, flip(x, 1), slice(x, 0, 1, 9, 2)})};
}

Tensors ranking(Trial& t) {
  // Whole numbers, which are the same on every device and have many ties.
  const Tensor x = cast(t.ids({3, t.width}, 50), DType::float32) - 25;
  return {top_k(x, 5).indices, top_k(x, t.width).indices, top_k(x[0], t.width).indices, argmin(x)};
}

Tensors softmaxes(Trial& t) {
  const Tensor x = t.input({9, t.width});
  return {softmax(x), log_softmax(x, 0), logsumexp(x),
          cross_entropy(x, t.ids({9}, t.width), {.ignore = 0, .label_smoothing = 0.1})};
}

Tensors randomness(Trial& t) { return {dropout(t.input({5, t.width}), 0.3), t.ids({99}, 1000)}; }

template <Cell Kind>
Tensors recurrence(Trial& t) {
  const auto both_ways = t.placed(nn::Recurrent(Kind, 6, 10, {.layers = 2, .bidirectional = true}));
  const auto one_way = t.placed(nn::Recurrent(Kind, 6, t.width, {.layers = 2, .dropout = 0.2}));
  const Tensor x = t.input({5, 3, 6});
  const auto ragged = both_ways(x, {3, 1, 5}, {t.input({4, 3, 10})});
  const auto even = one_way(x);
  const auto step = one_way.step(x[0], even.state);
  return {ragged.output, ragged.state.h, ragged.state.c, even.output, step.output, step.state.c};
}

Tensors attention(Trial& t) {
  const auto layer = t.placed(nn::Attention(nn::Score::general, t.width));
  const auto memory = layer.remember(t.input({6, 3, t.width}) / 8, {4, 6, 0});
  const auto step = layer(t.input({3, t.width}), memory);
  const auto heads = t.placed(nn::MultiHeadAttention(8, 2));
  return {step.output, step.weights, layer(t.input({20, 3, t.width}), memory).output,
          heads(t.input({4, 2, 8}), {.causal = true}).output};
}

Tensors optimizer(Trial& t) {
  const auto layer = t.placed(nn::Linear(t.width, 30));
  nn::Adam adam(layer, {.lr = 0.1, .eps = 1e-3, .clip_norm = 1});
  for (int step = 0; step < 2; ++step) {
    sum(square(layer(randn({4, t.width})))).backward();
    adam.step();
  }
  return {layer.weight.detach(), layer.bias.detach()};
}

constexpr std::pair<std::string_view, Tensors (*)(Trial&)> families[] = {
    {"element-wise ops", elementwise},
    {"reductions", reductions},
    {"products", products},
    {"indexing", indexing},
    {"top-k", ranking},
    {"softmax and losses", softmaxes},
    {"random numbers", randomness},
    {"LSTM", recurrence<Cell::lstm>},
    {"GRU", recurrence<Cell::gru>},
    {"RNN", recurrence<Cell::rnn>},
    {"attention", attention},
    {"optimizer", optimizer},
};

std::string difference(const Tensors& found, const Tensors& expected) {
  if (found.size() != expected.size()) return "the number of results differs";
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].shape() != expected[i].shape()) return text_of("result ", i, " has another shape");
    const Tensor wanted = cast(expected[i].detach(), DType::float64);
    const double error = max(abs(copy_to(Device::cpu(), found[i].detach()) - wanted)).item();
    const double allowed =
        is_floating(expected[i].dtype()) ? tolerance * max(abs(wanted)).item() + 1e-6 : 0;
    if (!(error <= allowed)) return text_of("result ", i, " is off by ", error);
  }
  return {};
}

}  // namespace

DeviceFinding compare_with_cpu(std::string subject, Device device,
                               const std::function<Tensors(Device)>& compute) {
  // A new thread has its own random stream, and records gradients whatever the caller does.
  auto fault = std::async(std::launch::async, [&]() -> std::string {
    try {
      manual_seed(1);
      const Tensors expected = compute(Device::cpu());
      manual_seed(1);
      return difference(compute(device), expected);
    } catch (const Error& error) {
      return error.what();
    }
  });
  return {std::move(subject), fault.get()};
}

std::vector<DeviceFinding> check_device(Device device) {
  std::vector<DeviceFinding> findings;
  for (const auto& family : families) {
    findings.push_back(compare_with_cpu(std::string(family.first), device, [&](Device where) {
      Tensors results;
      // The second width takes the kernels for long rows.
      for (const Index width : {37, 300}) {
        Trial trial(where, width);
        results.append_range(trial.with_gradients(family.second(trial)));
      }
      return results;
    }));
  }
  return findings;
}

Device Device::best() {
  static const Device chosen = [] {
    try {
      const Device gpu = cuda();
      const auto passed = [](const DeviceFinding& finding) { return finding.fault.empty(); };
      const bool tf32 = gpu.backend().allows_tf32.exchange(false);
      const bool sound = std::ranges::all_of(check_device(gpu), passed);
      gpu.allow_tf32(tf32);
      return sound ? gpu : cpu();
    } catch (const Error&) {
      return cpu();
    }
  }();
  return chosen;
}

}  // namespace ferry
