// First steps: making tensors, computing with them, and fitting a line by gradient descent.
#include <ferry/ferry.h>

#include <iostream>

using namespace ferry;

int main(int argc, char** argv) try {
  const Device device = argc > 1 ? Device::parse(argv[1]) : Device::best();
  manual_seed(1);

  // Ops are free functions and operators. They broadcast as NumPy's do.
  const Tensor a = tensor<float>({{1, 2, 3}, {4, 5, 6}}, device);
  const Tensor centred = a - mean(a, 0);
  const Tensor gram = matmul(a, transpose(a));
  std::cout << centred << '\n' << gram << "\nits last row: " << gram[-1] << '\n';

  // `backward` gives a gradient to each tensor that asked for one. That of x^3 is 3 x^2.
  const Tensor x = tensor<float>({1, 2, 3}, device).set_requires_grad();
  sum(pow(x, 3)).backward();
  std::cout << "gradient: " << x.grad() << '\n';

  // Noisy points on the plane y = 2 u - 3 v + 0.5.
  const Tensor slopes = tensor<float>({2, -3}, device);
  const Tensor points = randn({200, 2}, like(a));
  const Tensor heights = matmul(points, slopes) + 0.5 + 0.01 * randn({200}, like(a));

  Tensor w = zeros({2}, like(a)).set_requires_grad();
  Tensor b = zeros({}, like(a)).set_requires_grad();
  for (int step = 0; step < 100; ++step) {
    mean(square(matmul(points, w) + b - heights)).backward();
    const NoGrad no_grad;  // the update is no part of what is differentiated
    w -= 0.1 * w.grad();
    b -= 0.1 * b.grad();
    w.clear_grad();  // gradients add up until they are cleared
    b.clear_grad();
  }
  std::cout << "slopes: " << w << "\noffset: " << b.item() << '\n';

  const bool right = gram.to_vector<float>() == std::vector<float>{14, 32, 32, 77} &&
                     allclose(x.grad(), tensor<float>({3, 12, 27})) &&
                     allclose(w, slopes, 0, 0.01) && std::abs(b.item() - 0.5) < 0.01;
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
