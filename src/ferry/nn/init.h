// What the layers' constructors share.
#pragma once

#include <ferry/core/error.h>
#include <ferry/core/parameter.h>
#include <ferry/ops/random.h>

#include <cmath>

namespace ferry::nn {

inline Index positive(std::string_view layer, std::string_view name, Index size) {
  if (size < 1) fail(layer, ": ", name, " must be at least 1, not ", size);
  return size;
}

inline double probability(std::string_view layer, double p) {
  if (!(p >= 0 && p <= 1)) fail(layer, ": the dropout probability must be from 0 to 1, not ", p);
  return p;
}

/// Uniform within 1 / sqrt(fan), PyTorch's default for linear and recurrent layers.
inline Parameter scaled_uniform(const Shape& shape, double fan) {
  const double bound = 1 / std::sqrt(fan);
  return Parameter(uniform(shape, -bound, bound));
}

}  // namespace ferry::nn
