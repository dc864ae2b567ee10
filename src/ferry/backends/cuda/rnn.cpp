#include <ferry/backends/cuda/rnn.h>
#include <ferry/core/error.h>
#include <ferry/core/map_batch.h>

#include <utility>

namespace ferry::cuda {
namespace {

enum Kept : std::uint8_t { kept_weights, kept_reserve };

int narrow(Index size) {
  if (!std::in_range<int>(size)) fail("cuDNN cannot take a size of ", size);
  return static_cast<int>(size);
}

std::vector<int> lengths_of(const std::vector<Index>& starts) {
  std::vector<int> lengths(starts[1]);
  for (std::size_t t = 0; t + 1 < starts.size(); ++t) {
    for (Index row = 0; row < starts[t + 1] - starts[t]; ++row) ++lengths[row];
  }
  return lengths;
}

RnnConfig config_of(const Stack& stack, const std::vector<int>& lengths) {
  const bool single = stack.input.dtype() == DType::float32;
  const bool even = lengths.front() == lengths.back();
  const int hidden = narrow(stack.weights[1].size(1));
  // It keeps the weights on the chip, and so needs no launch per step. But whatever the math type,
  // its gradients are off by up to 1e-4 of their size, which is not float32's precision.
  const bool persists = stack.tf32 && single && even && hidden <= widest_persistent_rnn;
  return {.cell = stack.cell,
          .inputs = narrow(stack.input.size(1)),
          .hidden = hidden,
          .layers = narrow(std::ssize(stack.weights) / Stack::arrays_per_cell / stack.directions),
          .directions = narrow(stack.directions),
          .type = single ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE,
          .math = single && !stack.tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH,
          .algorithm = persists ? CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H : CUDNN_RNN_ALGO_STANDARD,
          // With equal lengths the two layouts are the same memory, and this is the usual one.
          .padded = even};
}

void* address_or_null(const Array& array) {
  return array.defined() ? device_address(array) : nullptr;
}

RnnBuffers::Sized sized(const Array& array) { return {device_address(array), array.bytes()}; }

}  // namespace

/// What forward and backward both need.
class Rnn::Pass {
 public:
  Pass(Rnn& rnn, const Stack& stack)
      : turn_(rnn.context_),
        rnn_(rnn),
        stack_(stack),
        lengths_(lengths_of(stack.starts)),
        config(config_of(stack, lengths_)),
        call(rnn.handle(), config, lengths_.front(), lengths_) {}

  Array scratch(std::size_t bytes) const {
    const std::size_t element = size_of(stack_.input.dtype());
    return stack_.input.empty_like({static_cast<Index>((bytes + element - 1) / element)});
  }

  /// Never empty, since cuDNN refuses a null one.
  Array work_space(std::size_t bytes) const { return scratch(std::max<std::size_t>(bytes, 1)); }

  /// Zeros, and a view of them for each of the stack's weights. Absent biases stay zero.
  std::pair<Array, std::vector<Array>> weight_space() const {
    const Array space = scratch(call.weight_bytes());
    kernel::copy_into(space, 0);
    auto& offsets = rnn_.weight_offsets_[config];
    if (offsets.empty()) offsets = call.weight_offsets(sized(space));
    std::vector<Array> views(offsets.size());
    for (std::size_t i = 0; i < views.size(); ++i) {
      const Array& weight = stack_.weights[i];
      if (!weight.defined()) continue;
      const auto first = static_cast<Index>(offsets[i] / size_of(space.dtype()));
      views[i] = space.narrow(0, first, weight.count()).view(weight.shape());
    }
    return {space, views};
  }

  /// Undefined for a `c` that the cell lacks.
  Array empty_state(bool is_c) const {
    if (is_c && config.cell != Cell::lstm) return {};
    return stack_.input.empty_like(
        {config.layers * config.directions, std::ssize(lengths_), config.hidden});
  }

  /// An input's address. A view may start anywhere, but cuDNN's kernels load 16 bytes at a time.
  void* aligned(const Array& array) {
    std::byte* address = device_address(array);
    if (reinterpret_cast<std::uintptr_t>(address) % 16 == 0) return address;
    return device_address(copies_.emplace_back(kernel::copy(array)));
  }

  /// The same for a state or its gradient. cuDNN's manual lets null stand for zeros, but the large
  /// frameworks never pass it, so that path has seen little use.
  void* state(const Array& given, bool is_c) {
    if (given.defined()) return aligned(given);
    if (is_c && config.cell != Cell::lstm) return nullptr;
    if (!zeros_.defined()) kernel::copy_into(zeros_ = empty_state(false), 0);
    return device_address(zeros_);
  }

  RnnBuffers common_buffers(const Array& work) {
    return {.x = aligned(stack_.input),
            .y = device_address(stack_.output),
            .hx = state(stack_.initial_h, false),
            .cx = state(stack_.initial_c, true),
            .weights = sized(stack_.kept[kept_weights]),
            .work = sized(work),
            .reserve = sized(stack_.kept[kept_reserve])};
  }

 private:
  const Context::Turn turn_;
  Rnn& rnn_;
  const Stack& stack_;
  const std::vector<int> lengths_;
  std::vector<Array> copies_;
  Array zeros_;

 public:
  const RnnConfig config;
  const RnnCall call;
};

bool Rnn::takes(std::span<const Index> starts, Index batch) {
  const Index steps = std::ssize(starts) - 1;
  return steps > 1 && steps <= longest_rnn_sequence && batch > 0 && starts[1] == batch;
}

cudnnHandle_t Rnn::handle() {
  if (handle_) return handle_;
  // Another copy of cuDNN may come earlier on the library path. Within a major version, a newer one
  // is compatible.
  if (const std::size_t found = cudnnGetVersion(); found / 100 < CUDNN_VERSION / 100) {
    fail("cuDNN ", found, " was loaded, but ferry was built for ", CUDNN_VERSION);
  }
  cudnnHandle_t handle = nullptr;
  FERRY_CHECKED(cudnnCreate, &handle);
  FERRY_CHECKED(cudnnSetStream, handle, context_.stream());
  return handle_ = handle;
}

void Rnn::forward(Stack& stack) {
  Pass pass(*this, stack);
  const auto [space, views] = pass.weight_space();
  kernel::MapBatch copies;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].defined()) copies.add<formula::Copy>({&views[i]}, stack.weights[i]);
  }
  copies.run();

  const auto [work_bytes, reserve_bytes] = pass.call.scratch_bytes(stack.training);
  const Array work = pass.work_space(work_bytes);
  stack.kept = {space, pass.scratch(reserve_bytes)};
  stack.output =
      stack.input.empty_like({stack.input.size(0), stack.directions * pass.config.hidden});
  stack.final_h = pass.empty_state(false);
  stack.final_c = pass.empty_state(true);

  RnnBuffers buffers = pass.common_buffers(work);
  buffers.hy = device_address(stack.final_h);
  buffers.cy = address_or_null(stack.final_c);
  pass.call.forward(buffers, stack.training);
}

void Rnn::backward(const Stack& stack, StackGradients& gradients) {
  Pass pass(*this, stack);
  const auto [space, views] = pass.weight_space();
  const Array work = pass.work_space(pass.call.scratch_bytes(true).first);
  gradients.weights = views;
  gradients.input = stack.input.empty_like(stack.input.shape());
  gradients.initial_h = pass.empty_state(false);
  gradients.initial_c = pass.empty_state(true);

  RnnBuffers buffers = pass.common_buffers(work);
  buffers.dy = pass.aligned(gradients.output);
  buffers.dhy = pass.state(gradients.final_h, false);
  buffers.dcy = pass.state(gradients.final_c, true);
  buffers.dx = device_address(gradients.input);
  buffers.dhx = device_address(gradients.initial_h);
  buffers.dcx = address_or_null(gradients.initial_c);
  buffers.dweights = device_address(space);
  pass.call.backward(buffers);
}

}  // namespace ferry::cuda
