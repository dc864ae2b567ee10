#pragma once

#include <ferry/backends/cuda/context.h>
#include <ferry/backends/cuda/rnn_call.h>
#include <ferry/core/fused.h>

#include <map>

namespace ferry::cuda {

/// Whole-sequence recurrent layers, on cuDNN.
class Rnn {
 public:
  explicit Rnn(Context& context) : context_(context) {}

  /// Single steps are quicker on the fused cell, which also has their weight gradients formed
  /// together. cuDNN's packed layout has no empty sequences, and its sizes are limited.
  static bool takes(std::span<const Index> starts, Index batch);

  void forward(Stack& stack);
  void backward(const Stack& stack, StackGradients& gradients);

 private:
  class Pass;

  cudnnHandle_t handle();

  Context& context_;
  cudnnHandle_t handle_ = nullptr;
  std::map<RnnConfig, std::vector<std::size_t>> weight_offsets_;
};

}  // namespace ferry::cuda
