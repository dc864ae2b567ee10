#pragma once

#include <ferry/backends/cuda/context.h>
#include <ferry/core/backend.h>

namespace ferry::cuda {

/// Products, on cuBLAS.
class Blas {
 public:
  explicit Blas(Context& context);

  void multiply(const Gemm& call, bool allow_tf32);

 private:
  Context& context_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace ferry::cuda
