#pragma once

#include <ferry/backends/cuda/blas.h>
#include <ferry/backends/cuda/rnn.h>
#include <ferry/backends/launched/fused_backend.h>
#include <ferry/backends/plugin.h>
#include <ferry/core/error.h>

namespace ferry::cuda {

/// The launcher, which is made from a Context*, is the only part that needs nvcc. Tests put one
/// that runs on the host in its place.
template <class Launcher>
class CudaBackend final : public FusedBackend<Launcher> {
 public:
  static const Plugin* plugin() {
    static constexpr Plugin entries{.device_count = device_count, .open = open};
    return &entries;
  }

  std::string name() const override { return text_of("cuda:", context_.index()); }

  std::string description() const override {
    const cudaDeviceProp& gpu = context_.gpu();
    return text_of(gpu.name, ", ", gpu.totalGlobalMem >> 20U, " MiB, sm_", gpu.major, gpu.minor,
                   ", cuDNN ", cudnnGetVersion());
  }

  MemoryBlock allocate(std::size_t bytes) override { return context_.allocate(bytes); }
  void release(MemoryBlock block) noexcept override { context_.release(block); }
  void upload(const void* from, const Array& to) override {
    context_.upload(from, device_address(to), to.bytes());
  }
  void download(const Array& from, void* to) override {
    context_.download(device_address(from), to, from.bytes());
  }
  void synchronize() override { context_.synchronize(); }

  void gemm(const Gemm& call) override { blas_.multiply(call, this->allows_tf32); }

  bool takes_stack(std::span<const Index> starts, Index batch) const override {
    return Rnn::takes(starts, batch);
  }
  void stack_forward(Stack& stack) override {
    stack.tf32 = this->allows_tf32;
    rnn_.forward(stack);
  }
  void stack_backward(const Stack& stack, StackGradients& gradients) override {
    rnn_.backward(stack, gradients);
  }

 private:
  explicit CudaBackend(Context& context)
      : FusedBackend<Launcher>(Launcher{&context}),
        context_(context),
        blas_(context),
        rnn_(context) {}

  static Backend* open(int index) { return new CudaBackend(*new Context(index)); }

  Context& context_;
  Blas blas_;
  Rnn rnn_;
};

}  // namespace ferry::cuda
