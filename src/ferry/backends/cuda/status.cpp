#include <ferry/backends/cuda/status.h>
#include <ferry/core/error.h>

#include <array>

namespace ferry::cuda {
namespace {

[[noreturn]] void report(std::string_view call, std::string_view cause, bool out_of_memory) {
  // Or the next launch would be blamed. An error that has killed the context stays regardless.
  (void)cudaGetLastError();
  if (out_of_memory) fail<OutOfMemory>("the GPU is out of memory, in ", call);
  fail(call, " failed: ", cause);
}

}  // namespace

void check(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) {
    report(call, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
  }
}

void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    report(call, cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED);
  }
}

void check(cudnnStatus_t status, std::string_view call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  report(call, text_of(cudnnGetErrorString(status), ' ', detail.data()),
         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

}  // namespace ferry::cuda
