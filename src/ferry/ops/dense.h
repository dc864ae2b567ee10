#pragma once

#include <ferry/core/kernels.h>
#include <ferry/core/tensor.h>

namespace ferry::detail {

/// An optional argument as a back end's fused entries take it: contiguous, or undefined.
inline Array dense(const Tensor& x) {
  return x.defined() ? kernel::contiguous(x.array()) : Array();
}

}  // namespace ferry::detail
