// A stand-in for the CUDA runtime, cuBLAS and the computing half of cuDNN, written from their
// documentation. With it the real back end, all but launcher.cu, runs the test suites on any
// machine. It shows that the back end keeps to our reading of those APIs, and says nothing about a
// real GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdint>
#include <functional>

namespace ferry::emulation {

/// Work is put off until somebody waits for it, so a missing wait or memory that is reused too soon
/// gives a wrong result.
void enqueue(cudaStream_t stream, std::function<void()> work);

/// Whether those bytes lie within one live allocation of device memory.
bool is_device_memory(const void* address, std::size_t bytes);

inline float rounded_to_tf32(float value) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xffffe000U);
}

}  // namespace ferry::emulation
