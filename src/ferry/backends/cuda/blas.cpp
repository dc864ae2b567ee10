#include <ferry/backends/cuda/blas.h>
#include <ferry/core/kernels.h>

namespace ferry::cuda {
namespace {

constexpr std::size_t workspace_bytes = 32 << 20;  // what cuBLAS advises for Hopper

/// How to hand cuBLAS, which is column-major, the transpose of one of our matrices. A row-major
/// matrix already is that; a column-major one needs transposing.
struct Transposed {
  explicit Transposed(const Array& m)
      : data(device_address(m)), batch_stride(m.rank() == 3 ? m.stride(0) : 0) {
    const Index rows = m.size(-2);
    const Index columns = m.size(-1);
    // An axis of size 1 may have any stride, but cuBLAS checks the leading dimension regardless.
    const bool row_major =
        (columns == 1 || m.stride(-1) == 1) && (rows == 1 || m.stride(-2) >= columns);
    operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    leading =
        row_major ? (rows == 1 ? columns : m.stride(-2)) : (columns == 1 ? rows : m.stride(-1));
  }

  void* data;
  Index batch_stride;
  cublasOperation_t operation;
  Index leading;
};

}  // namespace

Blas::Blas(Context& context) : context_(context) {
  const Context::Turn turn(context);
  FERRY_CHECKED(cublasCreate, &handle_);
  // In this order: setting the stream discards the workspace.
  FERRY_CHECKED(cublasSetStream, handle_, context.stream());
  FERRY_CHECKED(cublasSetWorkspace, handle_, context.allocate(workspace_bytes).address,
                workspace_bytes);
}

// c = a b is computed as c' = b' a'.
void Blas::multiply(const Gemm& call, bool allow_tf32) {
  if (call.bias && !call.accumulate) kernel::copy_into(call.c, *call.bias);
  const Transposed a(call.a);
  const Transposed b(call.b);
  const Transposed c(call.c);
  const Index rows = call.c.size(-2);
  const Index columns = call.c.size(-1);
  const Index depth = call.a.size(-1);
  const Index batch = call.c.rank() == 3 ? call.c.size(0) : 1;

  const bool single = call.c.dtype() == DType::float32;
  const cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
  const cublasComputeType_t compute = !single      ? CUBLAS_COMPUTE_64F
                                      : allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F;
  const Context::Turn turn(context_);
  with_floating(call.c.dtype(), [&]<class T>() {
    const T alpha = 1;
    const T beta = call.bias || call.accumulate ? 1 : 0;
    if (batch == 1) {
      FERRY_CHECKED(cublasGemmEx_64, handle_, b.operation, a.operation, columns, rows, depth,
                    &alpha, b.data, type, b.leading, a.data, type, a.leading, &beta, c.data, type,
                    c.leading, compute, CUBLAS_GEMM_DEFAULT);
    } else {
      FERRY_CHECKED(cublasGemmStridedBatchedEx_64, handle_, b.operation, a.operation, columns, rows,
                    depth, &alpha, b.data, type, b.leading, b.batch_stride, a.data, type, a.leading,
                    a.batch_stride, &beta, c.data, type, c.leading, c.batch_stride, batch, compute,
                    CUBLAS_GEMM_DEFAULT);
    }
  });
}

}  // namespace ferry::cuda
