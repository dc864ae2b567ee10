#include <ferry/backends/cuda/rnn_call.h>
#include <ferry/core/error.h>

#include <algorithm>
#include <array>

namespace ferry::cuda {
namespace {

cudnnRNNMode_t mode_of(Cell cell) {
  return cell == Cell::lstm ? CUDNN_LSTM : cell == Cell::gru ? CUDNN_GRU : CUDNN_RNN_TANH;
}

cudnnForwardMode_t forward_mode(bool training) {
  return training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

std::size_t size_of(cudnnDataType_t type) {
  return type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2;
}

// cuDNN 9 takes the lengths from the descriptors alone.
constexpr const std::int32_t* no_device_lengths = nullptr;

}  // namespace

template <class Handle>
RnnCall::Owned<Handle> RnnCall::make(cudnnStatus_t (*create)(Handle*),
                                     cudnnStatus_t (*destroy)(Handle)) {
  Handle descriptor = nullptr;
  check(create(&descriptor), "creating a cuDNN descriptor");
  return {descriptor, destroy};
}

RnnCall::RnnCall(cudnnHandle_t handle, const RnnConfig& config, int steps,
                 const std::vector<int>& lengths)
    : handle_(handle),
      config_(config),
      dropout_(make(cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor)),
      rnn_(make(cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor)),
      x_(make(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor)),
      y_(make(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor)),
      state_(make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor)) {
  if (handle) FERRY_CHECKED(cudnnSetDropoutDescriptor, dropout_.get(), handle, 0.0F, nullptr, 0, 0);
  const cudnnDataType_t precision =
      config.type == CUDNN_DATA_DOUBLE ? config.type : CUDNN_DATA_FLOAT;
  const int no_projection = config.hidden;
  FERRY_CHECKED(cudnnSetRNNDescriptor_v8, rnn_.get(), config.algorithm, mode_of(config.cell),
                CUDNN_RNN_DOUBLE_BIAS,
                config.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                CUDNN_LINEAR_INPUT, config.type, precision, config.math, config.inputs,
                config.hidden, no_projection, config.layers, dropout_.get(),
                config.padded ? CUDNN_RNN_PADDED_IO_ENABLED : CUDNN_RNN_PADDED_IO_DISABLED);

  const int batch = static_cast<int>(lengths.size());
  const auto layout = config.padded ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED
                                    : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
  double zero = 0;  // in any type
  void* filling = config.padded && std::ranges::min(lengths) < steps ? &zero : nullptr;
  FERRY_CHECKED(cudnnSetRNNDataDescriptor, x_.get(), config.type, layout, steps, batch,
                config.inputs, lengths.data(), filling);
  FERRY_CHECKED(cudnnSetRNNDataDescriptor, y_.get(), config.type, layout, steps, batch,
                config.directions * config.hidden, lengths.data(), filling);

  const std::array sizes{config.layers * config.directions, batch, config.hidden};
  const std::array strides{batch * config.hidden, config.hidden, 1};
  FERRY_CHECKED(cudnnSetTensorNdDescriptor, state_.get(), config.type, 3, sizes.data(),
                strides.data());
}

std::size_t RnnCall::weight_bytes() const {
  std::size_t bytes = 0;
  FERRY_CHECKED(cudnnGetRNNWeightSpaceSize, handle_, rnn_.get(), &bytes);
  return bytes;
}

std::vector<std::size_t> RnnCall::weight_offsets(const RnnBuffers::Sized& weights) const {
  const auto matrix_shape = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const auto bias_shape = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const int gates = gate_count(config_.cell);
  const std::size_t bias_bytes = config_.hidden * size_of(config_.type);
  std::vector<std::size_t> offsets;
  for (int cell = 0; cell < config_.layers * config_.directions; ++cell) {
    std::array<std::size_t, 4> starts{};
    // The input side's gates come first, in PyTorch's order, and then the recurrent side's.
    for (int id = 0; id < 2 * gates; ++id) {
      void* matrix = nullptr;
      void* bias = nullptr;
      FERRY_CHECKED(cudnnGetRNNWeightParams, handle_, rnn_.get(), cell, weights.bytes, weights.data,
                    id, matrix_shape.get(), &matrix, bias_shape.get(), &bias);
      const int side = id / gates;
      const int gate = id % gates;
      const int width = side == 1                   ? config_.hidden
                        : cell < config_.directions ? config_.inputs
                                                    : config_.directions * config_.hidden;
      const auto place = [&](std::size_t& start, const void* address, std::size_t gate_bytes) {
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) -
                                   reinterpret_cast<std::uintptr_t>(weights.data);
        if (gate == 0) start = offset;
        if (!address || offset != start + gate * gate_bytes ||
            offset + gate_bytes > weights.bytes) {
          fail("cuDNN ", cudnnGetVersion(), " lays its recurrent weights out in an unknown way");
        }
      };
      place(starts[side], matrix, bias_bytes * width);
      place(starts[2 + side], bias, bias_bytes);
    }
    offsets.append_range(starts);
  }
  return offsets;
}

std::pair<std::size_t, std::size_t> RnnCall::scratch_bytes(bool training) const {
  std::size_t work = 0;
  std::size_t reserve = 0;
  FERRY_CHECKED(cudnnGetRNNTempSpaceSizes, handle_, rnn_.get(), forward_mode(training), x_.get(),
                &work, &reserve);
  return {work, training ? reserve : 0};
}

void RnnCall::forward(const RnnBuffers& b, bool training) const {
  FERRY_CHECKED(cudnnRNNForward, handle_, rnn_.get(), forward_mode(training), no_device_lengths,  //
                x_.get(), b.x, y_.get(), b.y,                                                     //
                state_.get(), b.hx, b.hy, cell_state(), b.cx, b.cy,                               //
                b.weights.bytes, b.weights.data, b.work.bytes, b.work.data, b.reserve.bytes,
                b.reserve.data);
}

void RnnCall::backward(const RnnBuffers& b) const {
  // Needed even if dx is not: the weights' pass reads what it leaves in the reserve.
  FERRY_CHECKED(cudnnRNNBackwardData_v8, handle_, rnn_.get(), no_device_lengths,     //
                y_.get(), b.y, b.dy, x_.get(), b.dx,                                 //
                state_.get(), b.hx, b.dhy, b.dhx, cell_state(), b.cx, b.dcy, b.dcx,  //
                b.weights.bytes, b.weights.data, b.work.bytes, b.work.data, b.reserve.bytes,
                b.reserve.data);
  FERRY_CHECKED(
      cudnnRNNBackwardWeights_v8, handle_, rnn_.get(), CUDNN_WGRAD_MODE_ADD, no_device_lengths,  //
      x_.get(), b.x, state_.get(), b.hx, y_.get(), b.y,                                          //
      b.weights.bytes, b.dweights, b.work.bytes, b.work.data, b.reserve.bytes, b.reserve.data);
}

}  // namespace ferry::cuda
