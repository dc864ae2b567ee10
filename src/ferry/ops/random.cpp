#include <ferry/core/kernels.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/random.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

namespace ferry {
namespace {

Tensor draw(const Tensor& logits, double temperature, Generator& generator) {
  const Array noise = kernel::uniform(generator(), logits.shape(), logits.dtype(), logits.device());
  kernel::map_into<formula::GumbelNoise>({&noise}, logits.array(), temperature, noise);
  return Tensor(kernel::top_k(noise, 1).second.select(noise.rank() - 1, 0));
}

}  // namespace

Tensor rand(const Shape& shape, const TensorOptions& options, Generator& generator) {
  if (!is_floating(options.dtype)) {
    fail("rand: needs a floating-point dtype, not ", options.dtype, "; randint gives integers");
  }
  return Tensor(kernel::uniform(generator(), shape, options.dtype, options.device));
}

Tensor uniform(const Shape& shape, double low, double high, const TensorOptions& options,
               Generator& generator) {
  return low + (high - low) * rand(shape, options, generator);
}

Tensor randn(const Shape& shape, const TensorOptions& options, Generator& generator) {
  const Array radius = rand(shape, options, generator).array();
  const Array angle = rand(shape, options, generator).array();
  kernel::map_into<formula::Normal>({&radius}, radius, angle);
  return Tensor(radius);
}

Tensor randint(const Shape& shape, Index low, Index high, Device device, Generator& generator) {
  constexpr Index widest = Index{1} << 48;  // a float64 draw has 52 random bits
  Index span = 0;
  if (__builtin_sub_overflow(high, low, &span) || span < 1 || span > widest) {
    fail("randint: there must be 1 to 2^48 values from ", low, " up to ", high);
  }
  const Array draws = rand(shape, {DType::float64, device}, generator).array();
  kernel::map_into<formula::Multiply>({&draws}, draws, span);
  Array ids = kernel::cast(draws, DType::int64);
  if (low != 0) kernel::map_into<formula::Add>({&ids}, ids, low);
  ids.storage().id_range = IdRange{low, high - 1};
  return Tensor(std::move(ids));
}

Tensor randperm(Index count, Device device, Generator& generator) {
  if (count < 0) fail("randperm: the count must be 0 or more, not ", count);
  const Array order = arange(count).array();
  auto* ids = order.host_data<Index>();
  // Fisher and Yates's shuffle. std::shuffle's result differs between standard libraries.
  Generator draws{generator()};
  // Drawing some places first lets their cache misses overlap.
  std::array<Index, 64> places;
  for (Index left = count; left > 1; left -= std::ssize(places)) {
    const Index some = std::min(left, std::ssize(places));
    for (Index i = 0; i < some; ++i) {
      places[i] = draws() % (left - i);
      __builtin_prefetch(ids + places[i], 1);
    }
    for (Index i = 0; i < some; ++i) std::swap(ids[left - i - 1], ids[places[i]]);
  }
  return Tensor(kernel::transfer(order, device));
}

Tensor dropout(const Tensor& x, double p, Generator& generator) {
  if (!(p >= 0 && p <= 1)) fail("dropout: the probability must be from 0 to 1, not ", p);
  check_floating("dropout", "the input", x);
  if (p == 0) return x;
  std::uint64_t key = generator();
  if (dropout_salt() != 0 && !x.is_leaf()) key = Generator{key, dropout_salt()}();
  // Backward draws the mask again, which is cheaper than keeping it.
  const auto drop = [p, key](const Array& values) {
    Array result = kernel::uniform(key, values.shape(), values.dtype(), values.device());
    kernel::map_into<formula::Dropout>({&result}, values, result, p, p < 1 ? 1 / (1 - p) : 0.0);
    return result;
  };
  return record(drop(x.array()), std::tie(x),
                [drop](const Array& dy, Gradient* dx) { *dx += drop(dy); });
}

void check_drawable(const Tensor& logits) {
  if (logits.count() == 0) return;
  const double lowest_best = min(max(logits.detach(), -1)).item();
  if (std::isnan(lowest_best)) fail("sample: the logits hold NaN");
  if (lowest_best == -INFINITY) fail("sample: every class in a row of the logits is -infinity");
}

Tensor sample(const Tensor& logits, const SampleOptions& options, Generator& generator) {
  const auto [temperature, k, p, check] = options;
  check_floating("sample", "the logits", logits);
  const Index classes = logits.shape()[resolve_axis("sample", -1, logits.shape())];
  if (classes == 0) fail("sample: the logits ", logits.shape(), " have no classes");
  if (!(temperature >= 0 && std::isfinite(temperature))) {
    fail("sample: the temperature must be 0 or more, not ", temperature);
  }
  if (k < 0) fail("sample: top_k must be 0 or more, not ", k);
  if (!(p > 0 && p <= 1)) fail("sample: top_p must be above 0 and at most 1, not ", p);
  if (check) check_drawable(logits);

  const NoGrad no_grad;
  if (temperature == 0) return argmax(logits);
  const Index kept = k == 0 ? classes : std::min(k, classes);
  if (kept == classes && p == 1) return draw(logits, temperature, generator);

  auto [best, ids] = top_k(logits, kept);
  if (p < 1) {
    const Tensor probabilities = softmax((best - slice(best, -1, 0, 1)) / temperature);
    best = masked_fill(best, cumsum(probabilities, -1) - probabilities >= p, -INFINITY);
  }
  return squeeze(gather(ids, -1, unsqueeze(draw(best, temperature, generator), -1)), -1);
}

}  // namespace ferry
