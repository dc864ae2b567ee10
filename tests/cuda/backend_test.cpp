// What is particular to the CUDA back end. The suites for every device cover the rest.
#include <ferry/core/kernels.h>

#include <future>

#include "support.h"

using namespace ferry;
using namespace ferry::test;

namespace {

struct Tagger : nn::Module<Tagger> {
  nn::LookupTable words{50, 8, {.padding = 0}};
  nn::LSTM lstm{8, 12, {.layers = 2, .bidirectional = true, .dropout = 0.2}};
  nn::Attention attention{nn::Score::general, 24};
  nn::Linear head{24, 5};
  FERRY_MEMBERS(words, lstm, attention, head);

  Tensor forward(const Tensor& ids, const Lengths& lengths) const {
    const Tensor states = lstm(words(ids), lengths).output;
    return head(attention(states, attention.remember(states, lengths)).output);
  }
};

Tagger trained_on(Device device, const std::function<void()>& after_step = [] {}) {
  manual_seed(3);
  Tagger model;
  nn::Adam adam(model, {.lr = 0.01, .eps = 1e-4, .clip_norm = 0.1});
  model.to(device);
  for (int step = 0; step < 3; ++step) {
    const Tensor tags = randint({12, 4}, 0, 5);
    const Tensor logits = model(randint({12, 4}, 0, 50), Lengths{7, 12, 1, 9});
    cross_entropy(logits, copy_to(device, masked_fill(tags, tags == 0, -100)), {.ignore = -100})
        .backward();
    adam.step();
    after_step();
  }
  return model;
}

/// The outputs and all gradients of two layers in both directions, from a given state.
Tensor recurrent_results(Cell cell, Index hidden, const Lengths& lengths,
                         const TensorOptions& options) {
  manual_seed(1);
  nn::Recurrent layer(cell, 7, hidden, {.layers = 2, .bidirectional = true});
  set_precision(options.dtype, layer);
  layer.to(options.device);
  const auto leaf = [&](const Shape& shape) {
    return (rand(shape, options) - 0.5).set_requires_grad();
  };
  const Tensor x = leaf({6, lengths.size(), 7}), initial = leaf({2, 4, lengths.size(), hidden});
  const bool has_c = cell == Cell::lstm;
  const auto [output, state] = layer(x, lengths, {initial[0], has_c ? initial[1] : Tensor()});
  const Tensor values =
      cat({flatten(output), flatten(state.h), flatten(has_c ? state.c : state.h)});
  values.backward(rand(values.shape(), options) - 0.5);
  std::vector<Tensor> results{values.detach(), flatten(x.grad()), flatten(initial.grad())};
  for (const Tensor& weight : layer.parameters()) results.push_back(flatten(weight.grad()));
  return cat(results);
}

/// `values` as a view with other strides: rows or columns dense, and gaps between them or none.
Array laid_out(const Tensor& values, bool by_columns, Index gap) {
  const Array source = kernel::transfer(values.array(), Device::cuda());
  const Array lines = by_columns ? source.transposed() : source;
  const int last = lines.rank() - 1;
  const Array view = lines.empty_like(lines.shape().with(last, lines.size(last) + gap))
                         .narrow(last, gap, lines.size(last));
  kernel::copy_into(view, lines);
  return by_columns ? view.transposed() : view;
}

double relative_error(const Tensor& found, const Tensor& exact) {
  return (norm(copy_to(Device::cpu(), found) - exact) / norm(exact)).item();
}

}  // namespace

TEST_CASE("the device passes its own check, and is then the best one") {
  for (const DeviceFinding& finding : check_device(Device::cuda())) {
    INFO(finding.subject);
    CHECK(finding.fault == "");  // NOLINT(readability-container-size-empty): shows the fault
  }
  CHECK(Device::best() == Device::cuda());
  CHECK(Device::parse("cuda:0") == Device::cuda());
  CHECK_FAILS(Device::cuda(99), "cuda:99", "the last GPU");
}

TEST_CASE("row-major products reach cuBLAS with the right transposes and leading dimensions") {
  manual_seed(1);
  const Shape sizes[] = {{3, 4, 5}, {1, 4, 5}, {3, 1, 5}, {3, 4, 1},
                         {1, 1, 5}, {1, 4, 1}, {3, 1, 1}, {1, 1, 1}};
  for (const Shape& size : sizes) {
    for (const Index batch : {0, 1, 3}) {
      const auto random = [batch](Index rows, Index columns) {
        return randn(batch == 0 ? Shape{rows, columns} : Shape{batch, rows, columns});
      };
      for (unsigned choice = 0; choice < 24; ++choice) {
        INFO("sizes ", size, ", batch ", batch, ", choice ", choice);
        const Tensor a = random(size[0], size[2]), b = random(size[2], size[1]);
        const Tensor old = random(size[0], size[1]), bias = randn({size[1]});
        const Index gap = (choice & 4U) != 0 ? 3 : 0;
        const bool adds_bias = choice / 8 == 1, accumulates = choice / 8 == 2;
        const Array c = laid_out(old, false, gap);
        const Array bias_there = kernel::transfer(bias.array(), Device::cuda());
        kernel::gemm({laid_out(a, (choice & 1U) != 0, gap), laid_out(b, (choice & 2U) != 0, gap), c,
                      adds_bias ? &bias_there : nullptr, accumulates});
        CHECK(near(Tensor(c), matmul(a, b) + (adds_bias ? bias : accumulates ? old : zeros({}))));
      }
    }
  }
}

TEST_CASE("float32 is true float32 unless TF32 is allowed") {
  manual_seed(1);
  const Device gpu = Device::cuda();
  nn::GRU gru(128, 128);
  const Tensor a = randn({256, 256}), x = randn({4, 64, 128});
  const Tensor product = matmul(a, a), output = gru(x).output.detach();
  const Tensor there = copy_to(gpu, a);
  gru.to(gpu);
  CHECK(relative_error(matmul(there, there), product) < 1e-5);
  CHECK(relative_error(gru(x).output, output) < 1e-5);

  // It is a permission, which the libraries need not use.
  gpu.allow_tf32();
  CHECK(relative_error(matmul(there, there), product) < 5e-3);
  CHECK(relative_error(gru(x).output, output) < 5e-3);
  gpu.allow_tf32(false);
}

TEST_CASE("each of cuDNN's algorithms and layouts equals the CPU, and repeats bit for bit") {
  for (const auto& [dtype, tf32, bound] : {std::tuple{DType::float64, false, 1e-10},
                                           {DType::float32, false, 1e-4},
                                           {DType::float32, true, 0.1}}) {
    Device::cuda().allow_tf32(tf32);
    for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
      for (const Index hidden : {5, 128, 129}) {
        for (const Lengths& lengths : {Lengths{2, 6, 1, 6, 4}, Lengths{6, 6, 6, 6, 6}}) {
          INFO(text_of(dtype), ", ", gate_count(cell), " gates of ", hidden, ", first length ",
               lengths[0], ", TF32 ", tf32);
          const auto run = [&](Device device) {
            return recurrent_results(cell, hidden, lengths, {dtype, device});
          };
          const Tensor found = run(Device::cuda());
          CHECK(near(found, run(Device::cpu()), bound));
          CHECK(same(found, run(Device::cuda())));
        }
      }
    }
  }
  Device::cuda().allow_tf32(false);
}

TEST_CASE("training equals the CPU's, dropout included, and repeats bit for bit") {
  const Tagger model = trained_on(Device::cuda());
  CHECK(near_state(model, trained_on(Device::cpu()), 1e-4));
  CHECK(near_state(model, trained_on(Device::cuda()), 0));
}

TEST_CASE("a training step waits for the device once") {
  auto before = Device::cuda().downloads();
  trained_on(Device::cuda(), [&] { CHECK(Device::cuda().downloads() == ++before); });
}

TEST_CASE("uploads arrive whole when they lap the staging memory") {
  std::vector<Tensor> there;
  const Index sizes[] = {1, 700'001, 3'000'000, 5, 400'000, 400'000, 400'000, 400'000, 400'000, 63};
  for (const Index size : sizes) there.push_back(copy_to(Device::cuda(), arange(size, 2 * size)));
  for (const Tensor& x : there) CHECK(same(x, arange(x.count(), 2 * x.count())));
}

// It could starve other programs for a moment, so scripts/gpu-check runs none beside it.
TEST_CASE("running out of memory is an exception, and the next call works" *
          doctest::test_suite("alone")) {
  const Device gpu = Device::cuda();
  // Some of the memory is always in use, so only the driver can refuse the second.
  const std::string description = gpu.description();
  const Index all_mib =
      std::stol(description.substr(description.rfind(',', description.find(" MiB")) + 1));
  for (const Index bytes : {Index{1} << 42, all_mib << 20}) {
    CHECK(fails<OutOfMemory>([&] { zeros({bytes / 4}, {.device = gpu}); },
                             {"cuda:0", "out of memory"}));
  }
  CHECK(same(sum(ones({1 << 20}, {.device = gpu})), 1 << 20));
}

TEST_CASE("bad ids are exceptions, and the next call works") {
  const Device gpu = Device::cuda();
  nn::LookupTable table(10, 4);
  const Tensor row = table.weight[3];
  table.to(gpu);
  CHECK_FAILS(table(tensor<Index>({3, 10})), "10");
  CHECK_FAILS(table(tensor<Index>({3, 9}, gpu) + 1), "10");
  CHECK_FAILS(
      cross_entropy(table(tensor<Index>({1, 2})), tensor<Index>({-100, -7}, gpu), {.ignore = -100}),
      "-7");
  CHECK(same(table(tensor<Index>(3)), row));
}

TEST_CASE("a kept graph gives the same gradient twice, and odd views are fine") {
  manual_seed(1);
  nn::LSTM lstm(3, 5);
  lstm.to(Device::cuda());
  const Tensor unaligned = slice(randn({5, 1, 3}, {.device = Device::cuda()}), 0, 1);
  const Tensor loss = sum(lstm(unaligned).state.c);
  loss.backward({.keep_graph = true});
  const Tensor once = clone(lstm.weights(0).weight_hh.grad());
  loss.backward();
  CHECK(near(lstm.weights(0).weight_hh.grad(), 2 * once));
}

TEST_CASE("one launch updates more tensors than fit its arguments") {
  const auto stepped_on = [](Device device) {
    manual_seed(1);
    std::vector<Parameter> parameters;
    parameters.reserve(300);
    for (Index i = 0; i < 300; ++i) parameters.emplace_back(randn({i == 7 ? 9000 : i % 5}));
    to(device, parameters);
    nn::AdamW adam(parameters, {.lr = 0.1, .eps = 1e-2, .clip_norm = 1});
    sum(square(cat({parameters.begin(), parameters.end()}))).backward();
    adam.step();
    return parameters;
  };
  CHECK(near_state(stepped_on(Device::cuda()), stepped_on(Device::cpu())));
}

TEST_CASE("threads share the device") {
  Tagger model = trained_on(Device::cuda());
  model.eval();
  const Tensor ids = randint({6, 2}, 0, 50);
  const auto run = [&] {
    const NoGrad no_grad;
    return model(ids, Lengths{6, 4}).to_vector<float>();
  };
  std::vector<std::future<std::vector<float>>> results(8);
  for (auto& result : results) result = std::async(std::launch::async, run);
  for (auto& result : results) CHECK(result.get() == run());
}
