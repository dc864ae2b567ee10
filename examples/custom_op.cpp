// An op with a gradient of your own. Sparsemax (Martins and Astudillo, 2016) turns scores into
// probabilities as softmax does, but gives the low ones exactly zero. It is written with other ops,
// so it runs on every device.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

/// Along the last axis. Autograd could go through the sorting, but the gradient needs none of it.
Tensor sparsemax(const Tensor& scores) {
  const auto forward = [](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    const Index n = x.size(-1);
    const Tensor cuts = (cumsum(top_k(x, n).values, -1) - 1) / arange(1, n + 1, 1, x.device());
    return relu(x - max(cuts, -1, true));
  };
  const auto backward = [](const Tensor& dy, const Tensors& /*inputs*/, const Tensor& y) {
    const Tensor kept = y > 0;
    return Tensors{kept * (dy - sum(kept * dy, -1, true) / sum(kept, -1, true))};
  };
  return custom_function({scores}, forward, backward);
}

int main(int argc, char** argv) try {
  const Device device = argc > 1 ? Device::parse(argv[1]) : Device::best();
  manual_seed(1);

  const Tensor probabilities = sparsemax(tensor<float>({1, 0.5, -1}, device));
  std::cout << probabilities << '\n';

  // Finite differences need float64.
  const Tensor x = randn({4, 6}, {DType::float64, device}).set_requires_grad();
  const GradientCheck check = check_gradients([&] { return sparsemax(x); }, {x});
  std::cout << "the gradient's worst error is " << check.worst_error << ", at " << check.report
            << '\n';

  // It trains like any op: these scores find a target that softmax could only approach.
  const Tensor target = tensor<float>({0.6, 0, 0.4, 0});
  const Parameter scores(zeros({4}, {.device = device}));
  nn::SGD sgd(scores, {.lr = 0.5, .momentum = 0.5});
  for (int step = 0; step < 100; ++step) {
    mse_loss(sparsemax(scores), target).backward();
    sgd.step();
  }
  std::cout << sparsemax(scores) << '\n';

  const bool right = allclose(probabilities, tensor<float>({0.75, 0.25, 0})) && check &&
                     allclose(sparsemax(scores), target, 0, 1e-5);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
