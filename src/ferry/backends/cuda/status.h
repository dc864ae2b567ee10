#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <string_view>

namespace ferry::cuda {

// A failure becomes an Error that names the call, or OutOfMemory.
void check(cudaError_t status, std::string_view call);
void check(cublasStatus_t status, std::string_view call);
void check(cudnnStatus_t status, std::string_view call);

}  // namespace ferry::cuda

#define FERRY_CHECKED(function, ...) ::ferry::cuda::check(function(__VA_ARGS__), #function)
