// Argument checks that many ops share.
#pragma once

#include <ferry/core/error.h>
#include <ferry/core/tensor.h>

namespace ferry {

inline void check_same_device(std::string_view op, std::string_view a_name, const Tensor& a,
                              std::string_view b_name, const Tensor& b) {
  if (a.device() != b.device()) {
    fail(op, ": ", a_name, " is on ", a.device(), " but ", b_name, " is on ", b.device(),
         "; move both with to(device, ...)");
  }
}

/// The same device and the same dtype.
inline void check_alike(std::string_view op, std::string_view a_name, const Tensor& a,
                        std::string_view b_name, const Tensor& b) {
  check_same_device(op, a_name, a, b_name, b);
  if (a.dtype() != b.dtype()) {
    fail(op, ": ", a_name, " is ", a.dtype(), " but ", b_name, " is ", b.dtype(),
         "; convert one with cast");
  }
}

inline void check_floating(std::string_view op, std::string_view name, const Tensor& x) {
  if (!is_floating(x.dtype())) fail(op, ": ", name, " must be floating-point, not ", x.dtype());
}

inline void check_shape(std::string_view op, std::string_view name, const Tensor& x,
                        const Shape& expected) {
  if (x.shape() != expected) {
    fail(op, ": ", name, " must have shape ", expected, ", not ", x.shape());
  }
}

}  // namespace ferry
