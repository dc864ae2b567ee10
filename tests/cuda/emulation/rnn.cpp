// The calls of cuDNN that need a handle, and so a GPU. Descriptors are the real library's, and the
// arithmetic is that of ferry's CPU back end.
#include <cudnn.h>
#include <ferry/core/kernels.h>
#include <ferry/ferry.h>

#include <cstring>
#include <numeric>

#include "stream.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace ferry::emulation {
namespace {

constexpr std::size_t work_bytes = 100;

/// The first bytes of the reserve say which call may come next. The weights' gradient and x follow.
enum class Stage : std::uint64_t { after_forward = 1, after_backward_data };

struct Batch {
  explicit Batch(cudnnRNNDataDescriptor_t descriptor) {
    cudnnDataType_t type{};
    int count = 0;
    double filling = 0;
    cudnnGetRNNDataDescriptor(descriptor, &type, &layout, &steps, &count, &width, 0, nullptr,
                              &filling);
    lengths.resize(count);
    cudnnGetRNNDataDescriptor(descriptor, &type, &layout, &steps, &count, &width, count,
                              lengths.data(), &filling);
  }

  cudnnRNNDataLayout_t layout{};
  int steps = 0, width = 0;
  std::vector<int> lengths;
};

struct Network {
  explicit Network(cudnnRNNDescriptor_t descriptor) {
    cudnnRNNMode_t mode{};
    cudnnRNNBiasMode_t bias_mode{};
    cudnnDirectionMode_t direction{};
    cudnnRNNInputMode_t input_mode{};
    cudnnDataType_t type{}, precision{};
    cudnnMathType_t math{};
    int projection = 0, layers = 0;
    cudnnDropoutDescriptor_t dropout{};
    cudnnGetRNNDescriptor_v8(descriptor, &algorithm, &mode, &bias_mode, &direction, &input_mode,
                             &type, &precision, &math, &inputs, &hidden, &projection, &layers,
                             &dropout, &flags);
    cell = mode == CUDNN_LSTM ? Cell::lstm : mode == CUDNN_GRU ? Cell::gru : Cell::rnn;
    directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
    cells = layers * directions;
    dtype = type == CUDNN_DATA_DOUBLE ? DType::float64 : DType::float32;
    tf32 = type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;
  }

  /// Of weight_ih, weight_hh, bias_ih or bias_hh.
  Shape shape(int index, int part) const {
    const Index rows = gate_count(cell) * hidden;
    if (part >= 2) return {rows};
    return {rows, part == 1 ? hidden : index < directions ? inputs : directions * hidden};
  }

  /// In elements. All matrices come before all biases.
  Index offset(int index, int part) const {
    Index total = 0;
    for (const int first : {0, 2}) {
      for (int i = 0; i < cells; ++i) {
        for (const int p : {first, first + 1}) {
          if (i == index && p == part) return total;
          total += shape(i, p).count();
        }
      }
    }
    return total;
  }

  Index weight_count() const { return offset(cells, 0); }
  std::size_t weight_bytes() const { return weight_count() * size_of(dtype); }
  std::size_t input_bytes(const Batch& batch) const {
    return std::accumulate(batch.lengths.begin(), batch.lengths.end(), Index{0}) * inputs *
           size_of(dtype);
  }
  std::size_t reserve_bytes(const Batch& batch) const {
    return sizeof(Stage) + weight_bytes() + input_bytes(batch);
  }
  static std::byte* gradient_in(void* reserve) {
    return static_cast<std::byte*>(reserve) + sizeof(Stage);
  }
  std::byte* input_in(void* reserve) const { return gradient_in(reserve) + weight_bytes(); }

  /// Padded layouts are only emulated where they hold no padding.
  bool takes(const Batch& x, const Batch& y) const {
    const bool packed = x.layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
    if (algorithm != CUDNN_RNN_ALGO_STANDARD && (packed || hidden > 128)) return false;
    if (algorithm != CUDNN_RNN_ALGO_STANDARD && !tf32)
      fail("a persistent algorithm was asked for true float32, which it does not give");
    return x.width == inputs && y.width == directions * hidden && x.lengths == y.lengths &&
           x.layout == y.layout &&
           (packed || (flags == CUDNN_RNN_PADDED_IO_ENABLED && x.lengths.back() == x.steps));
  }

  cudnnRNNAlgo_t algorithm{};
  Cell cell{};
  DType dtype{};
  int inputs = 0, hidden = 0, directions = 0, cells = 0;
  std::uint32_t flags = 0;
  bool tf32 = false;
};

/// One forward pass on the CPU, with its graph.
struct Run {
  Run(const Network& net, const Batch& batch, const void* x_at, const void* hx_at,
      const void* cx_at, const void* weights_at)
      : dtype(net.dtype) {
    const Packing packing(
        batch.steps, std::vector<Index>(batch.lengths.begin(), batch.lengths.end()), Device::cpu());
    const Shape state{net.cells, packing.batch(), net.hidden};
    x = read(x_at, {packing.starts().back(), net.inputs});
    hx = read(hx_at, state);
    cx = net.cell == Cell::lstm ? read(cx_at, state) : Tensor();
    weights = read(weights_at, {net.weight_count()});
    if (net.tf32) {
      for (float& w : std::span(weights.array().host_data<float>(), weights.count()))
        w = rounded_to_tf32(w);
    }
    std::vector<std::array<Tensor, 4>> parts(net.cells);
    std::vector<CellWeights> cells;
    for (int i = 0; i < net.cells; ++i) {
      for (int p = 0; p < 4; ++p) {
        const Index first = net.offset(i, p);
        parts[i][p] =
            reshape(slice(weights, 0, first, first + net.shape(i, p).count()), net.shape(i, p));
      }
      cells.push_back({parts[i][0], parts[i][1], parts[i][2], parts[i][3]});
    }
    result = recurrent_stack(net.cell, x, packing, cells, {.bidirectional = net.directions == 2},
                             {hx, cx});
  }

  Tensor read(const void* from, const Shape& shape) const {
    return (from ? from_memory(from, shape.count(), shape, {dtype}) : zeros(shape, {dtype}))
        .set_requires_grad();
  }

  static void write(void* to, const Tensor& values) {
    if (to) kernel::download(values.array(), to);
  }

  DType dtype;
  Tensor x, hx, cx, weights;
  RecurrentResult result;
};

void advance(void* reserve, Stage from, Stage to) {
  auto* stage = static_cast<Stage*>(reserve);
  if (*stage != from) fail("cuDNN's calls came in the wrong order, or with a used reserve");
  *stage = to;
}

bool fits(const void* memory, std::size_t given, std::size_t needed) {
  return given >= needed && is_device_memory(memory, given);
}

bool aligned(std::initializer_list<const void*> pointers) {
  return std::ranges::all_of(pointers, [](const void* p) {
    return !p || (is_device_memory(p, 1) && reinterpret_cast<std::uintptr_t>(p) % 16 == 0);
  });
}

}  // namespace
}  // namespace ferry::emulation

using namespace ferry;
using namespace ferry::emulation;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float p, void*,
                                        size_t, unsigned long long) {
  return p == 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t rnn, size_t* bytes) {
  *bytes = Network(rnn).weight_bytes();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t rnn, int32_t index,
                                      size_t bytes, const void* space, int32_t id,
                                      cudnnTensorDescriptor_t, void** matrix,
                                      cudnnTensorDescriptor_t, void** bias) {
  const Network net(rnn);
  const int gates = gate_count(net.cell);
  if (index >= net.cells || id >= 2 * gates || !fits(space, bytes, net.weight_bytes()))
    return CUDNN_STATUS_BAD_PARAM;
  const auto address = [&](int part) {
    const Index offset =
        net.offset(index, part) + id % gates * net.shape(index, part).count() / gates;
    return static_cast<std::byte*>(const_cast<void*>(space)) + offset * size_of(net.dtype);
  };
  *matrix = address(id / gates);
  *bias = address(2 + id / gates);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x_desc,
                                        size_t* work, size_t* reserve) {
  *work = work_bytes;
  *reserve = mode == CUDNN_FWD_MODE_TRAINING ? Network(rnn).reserve_bytes(Batch(x_desc)) : 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                              cudnnForwardMode_t mode, const int32_t*,
                              cudnnRNNDataDescriptor_t x_desc, const void* x,
                              cudnnRNNDataDescriptor_t y_desc, void* y, cudnnTensorDescriptor_t,
                              const void* hx, void* hy, cudnnTensorDescriptor_t, const void* cx,
                              void* cy, size_t weight_bytes, const void* weights, size_t work_size,
                              void* work, size_t reserve_size, void* reserve) {
  const Network net(rnn);
  const Batch batch(x_desc);
  const bool training = mode == CUDNN_FWD_MODE_TRAINING;
  if (!net.takes(batch, Batch(y_desc)) || !fits(weights, weight_bytes, net.weight_bytes()) ||
      !fits(work, work_size, work_bytes) ||
      (training && !fits(reserve, reserve_size, net.reserve_bytes(batch))) ||
      !aligned({x, y, hx, hy, cx, cy})) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(handle->stream, [=] {
    const Run run(net, batch, x, hx, cx, weights);
    Run::write(y, run.result.output);
    Run::write(hy, run.result.state.h);
    Run::write(cy, run.result.state.c);
    if (!training) return;
    *static_cast<Stage*>(reserve) = Stage::after_forward;
    Run::write(net.input_in(reserve), run.x);
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardData_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, const int32_t*, cudnnRNNDataDescriptor_t y_desc,
    const void* y, const void* dy, cudnnRNNDataDescriptor_t x_desc, void* dx,
    cudnnTensorDescriptor_t, const void* hx, const void* dhy, void* dhx, cudnnTensorDescriptor_t,
    const void* cx, const void* dcy, void* dcx, size_t weight_bytes, const void* weights,
    size_t work_size, void* work, size_t reserve_size, void* reserve) {
  const Network net(rnn);
  const Batch batch(x_desc);
  if (!net.takes(batch, Batch(y_desc)) || !dy || !dx ||
      !fits(weights, weight_bytes, net.weight_bytes()) || !fits(work, work_size, work_bytes) ||
      !fits(reserve, reserve_size, net.reserve_bytes(batch)) ||
      !aligned({y, dy, dx, hx, dhy, dhx, cx, dcy, dcx})) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(handle->stream, [=] {
    advance(reserve, Stage::after_forward, Stage::after_backward_data);
    const Run run(net, batch, net.input_in(reserve), hx, cx, weights);
    const auto& [output, state] = run.result;
    if (std::memcmp(y, output.array().address(), output.array().bytes()) != 0)
      fail("cuDNN was given another y than it wrote");
    const auto weighted = [&](const Tensor& value, const void* gradient) {
      return value.defined() ? sum(value * run.read(gradient, value.shape())) : zeros({});
    };
    (weighted(output, dy) + weighted(state.h, dhy) + weighted(state.c, dcy)).backward();
    Run::write(dx, run.x.grad());
    Run::write(dhx, run.hx.grad());
    if (dcx) Run::write(dcx, run.cx.grad());
    Run::write(net.gradient_in(reserve), run.weights.grad());
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         cudnnWgradMode_t mode, const int32_t*,
                                         cudnnRNNDataDescriptor_t x_desc, const void* x,
                                         cudnnTensorDescriptor_t, const void* hx,
                                         cudnnRNNDataDescriptor_t y_desc, const void* y,
                                         size_t weight_bytes, void* dweights, size_t work_size,
                                         void* work, size_t reserve_size, void* reserve) {
  const Network net(rnn);
  const Batch batch(x_desc);
  if (mode != CUDNN_WGRAD_MODE_ADD) return CUDNN_STATUS_NOT_SUPPORTED;
  if (!net.takes(batch, Batch(y_desc)) || !fits(dweights, weight_bytes, net.weight_bytes()) ||
      !fits(work, work_size, work_bytes) ||
      !fits(reserve, reserve_size, net.reserve_bytes(batch)) || !aligned({x, hx, y})) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(handle->stream, [=] {
    advance(reserve, Stage::after_backward_data, Stage::after_backward_data);
    if (std::memcmp(x, net.input_in(reserve), net.input_bytes(batch)) != 0)
      fail("cuDNN was given another x than before");
    const auto values = [&](const void* from) {
      return from_memory(from, net.weight_count(), {net.weight_count()}, {net.dtype});
    };
    Run::write(dweights, values(dweights) + values(net.gradient_in(reserve)));
  });
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
