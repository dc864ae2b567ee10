// A column-major reference product, with the argument checks of the BLAS standard.
#include <cublas_v2.h>

#include <algorithm>

#include "stream.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace ferry::emulation {
namespace {

using std::int64_t;

/// op(X), which is `rows` by `columns`, for each matrix of a batch.
struct Operand {
  const void* data;
  cublasOperation_t operation;
  int64_t rows, columns, leading, stride;

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride +
           (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }

  bool is_valid(int64_t batches, std::size_t element) const {
    return leading >= std::max<int64_t>(1, operation == CUBLAS_OP_N ? rows : columns) &&
           is_device_memory(data, (offset(batches - 1, rows - 1, columns - 1) + 1) * element);
  }
};

template <class T>
cublasStatus_t multiply(cudaStream_t stream, Operand a, Operand b, Operand c, int64_t batches,
                        const void* alpha_at, const void* beta_at, bool tf32) {
  for (const Operand& matrix : {a, b, c}) {
    if (!matrix.is_valid(batches, sizeof(T))) return CUBLAS_STATUS_INVALID_VALUE;
  }
  const T alpha = *static_cast<const T*>(alpha_at);
  const T beta = *static_cast<const T*>(beta_at);
  const auto read = [tf32](const Operand& m, int64_t batch, int64_t row, int64_t column) {
    const T value = static_cast<const T*>(m.data)[m.offset(batch, row, column)];
    return tf32 ? T{rounded_to_tf32(static_cast<float>(value))} : value;
  };
  enqueue(stream, [=] {
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t j = 0; j < c.columns; ++j) {
        for (int64_t i = 0; i < c.rows; ++i) {
          T sum = 0;
          for (int64_t k = 0; k < a.columns; ++k)
            sum += read(a, batch, i, k) * read(b, batch, k, j);
          T& out = static_cast<T*>(const_cast<void*>(c.data))[c.offset(batch, i, j)];
          out = beta == 0 ? alpha * sum : alpha * sum + beta * out;
        }
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace ferry::emulation

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void* workspace, size_t bytes) {
  return ferry::emulation::is_device_memory(workspace, bytes) ? CUBLAS_STATUS_SUCCESS
                                                              : CUBLAS_STATUS_INVALID_VALUE;
}

const char* cublasGetStatusString(cublasStatus_t) { return "the emulation refused the call"; }

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
    long long stride_a, const void* b, cudaDataType b_type, int64_t ldb, long long stride_b,
    const void* beta, void* c, cudaDataType c_type, int64_t ldc, long long stride_c,
    int64_t batches, cublasComputeType_t compute, cublasGemmAlgo_t) {
  using namespace ferry::emulation;
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  const cudaDataType type = wide ? CUDA_R_64F : CUDA_R_32F;
  if (a_type != type || b_type != type || c_type != type) return CUBLAS_STATUS_NOT_SUPPORTED;
  return (wide ? multiply<double>
               : multiply<float>)(handle->stream, {a, transa, m, k, lda, stride_a},
                                  {b, transb, k, n, ldb, stride_b},
                                  {c, CUBLAS_OP_N, m, n, ldc, stride_c}, batches, alpha, beta,
                                  compute == CUBLAS_COMPUTE_32F_FAST_TF32);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
                               const void* b, cudaDataType b_type, int64_t ldb, const void* beta,
                               void* c, cudaDataType c_type, int64_t ldc,
                               cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                       algorithm);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
