// Asks a real GPU what cuDNN's documentation leaves open, and prints one line. A refusal or a crash
// can poison a process, so each question gets its own; scripts/gpu-check asks them all.
#include <ferry/backends/cuda/context.h>
#include <ferry/backends/cuda/rnn_call.h>
#include <ferry/core/error.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>

#include "guarded_main.h"

namespace {

using namespace ferry;
using namespace ferry::cuda;

struct Gpu {
  Gpu() {
    FERRY_CHECKED(cudnnCreate, &handle);
    FERRY_CHECKED(cudnnSetStream, handle, context.stream());
  }

  Context context{0};
  cudnnHandle_t handle = nullptr;
};

/// One padded batch, with small random inputs, and NaN wherever cuDNN is to write.
class Trial {
 public:
  Trial(Gpu& gpu, const RnnConfig& config, int steps, const std::vector<int>& lengths)
      : call(gpu.handle, config, steps, lengths), gpu_(gpu), half_(config.type == CUDNN_DATA_HALF) {
    const std::size_t element = half_ ? 2 : 4;
    const std::size_t row = lengths.size() * element;
    const std::size_t x = steps * row * config.inputs;
    const std::size_t y = steps * row * config.directions * config.hidden;
    const std::size_t state = row * config.layers * config.directions * config.hidden;
    const std::size_t weights = call.weight_bytes();
    const auto [work, reserve] = call.scratch_bytes(true);
    buffers = {.x = random(x),
               .y = filled(y, not_a_number),
               .hx = random(state),
               .cx = random(state),
               .hy = filled(state, not_a_number),
               .cy = filled(state, not_a_number),
               .weights = {random(weights), weights},
               .work = {filled(work, not_a_number), work},
               .reserve = {filled(reserve, not_a_number), reserve},
               .dx = filled(x, not_a_number),
               .dy = random(y),
               .dhx = filled(state, not_a_number),
               .dcx = filled(state, not_a_number),
               .dweights = filled(weights, 0)};
  }

  void run() const {
    call.forward(buffers, true);
    call.backward(buffers);
  }

  std::vector<float> read(const void* from, std::size_t first, std::size_t count) const {
    std::vector<float> values(count);
    gpu_.context.download(static_cast<const std::byte*>(from) + first * sizeof(float),
                          values.data(), count * sizeof(float));
    return values;
  }

  RnnCall call;
  RnnBuffers buffers;

 private:
  static constexpr int not_a_number = 0xff;

  void* filled(std::size_t bytes, int byte) {
    if (bytes == 0) return nullptr;
    void* memory = gpu_.context.allocate(bytes).address;
    FERRY_CHECKED(cudaMemsetAsync, memory, byte, bytes, gpu_.context.stream());
    return memory;
  }

  /// Of either sign, and from 1/128 to 1/64 in size.
  void* random(std::size_t bytes) {
    std::vector<std::uint32_t> words((bytes + 3) / 4);
    for (auto& word : words)
      word = half_ ? (bits_() & 0x83ff83ffU) | 0x20002000U : (bits_() & 0x807fffffU) | 0x3c000000U;
    std::byte* memory = gpu_.context.allocate(bytes).address;
    gpu_.context.upload(words.data(), memory, bytes);
    return memory;
  }

  Gpu& gpu_;
  bool half_;
  std::mt19937 bits_;
};

constexpr int width = 8;
constexpr RnnConfig small{.inputs = width, .hidden = width, .padded = true};
constexpr int timed_steps = 50;
constexpr int timed_batch = 64;

std::string_view kind_of(const std::vector<float>& values) {
  if (std::ranges::all_of(values, [](float x) { return x == 0; })) return "zeros";
  return std::ranges::any_of(values, [](float x) { return std::isnan(x); }) ? "NaN" : "numbers";
}

double milliseconds(Gpu& gpu, const std::function<void()>& work) {
  constexpr int repeats = 10;
  work();
  gpu.context.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) work();
  gpu.context.synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
             .count() /
         repeats;
}

void offsets(Gpu& gpu, RnnConfig /*timed*/) {
  RnnConfig config = small;
  config.layers = config.directions = 2;
  const Trial trial(gpu, config, 2, {2});
  std::cout << "bytes:";
  for (const std::size_t offset : trial.call.weight_offsets(trial.buffers.weights))
    std::cout << ' ' << offset;
  std::cout << " of " << trial.buffers.weights.bytes;
}

void padding(Gpu& gpu, RnnConfig /*timed*/) {
  const Trial trial(gpu, small, 2, {1, 2});
  trial.run();
  const std::size_t padded_row = 2 * width;  // step 1 of sequence 0
  std::cout << "padding of y: " << kind_of(trial.read(trial.buffers.y, padded_row, width))
            << ", of dx: " << kind_of(trial.read(trial.buffers.dx, padded_row, width))
            << "; weight gradient: "
            << kind_of(trial.read(trial.buffers.dweights, 0, trial.buffers.weights.bytes / 4));
}

void empty_row(Gpu& gpu, RnnConfig /*timed*/) {
  const Trial trial(gpu, small, 2, {0, 2});
  trial.run();
  const auto hy = trial.read(trial.buffers.hy, 0, width);
  std::cout << "hy: " << (hy == trial.read(trial.buffers.hx, 0, width) ? "hx" : kind_of(hy))
            << ", dhx: " << kind_of(trial.read(trial.buffers.dhx, 0, width));
}

void repeat(Gpu& gpu, RnnConfig timed) {
  timed.layers = timed.directions = 2;
  timed.hidden = widest_persistent_rnn;
  timed.padded = timed.algorithm != CUDNN_RNN_ALGO_STANDARD;  // the others need equal lengths
  std::vector<int> lengths(timed_batch);
  for (int i = 0; i < timed_batch; ++i) lengths[i] = timed_steps - (timed.padded ? 0 : i / 2);
  const auto gradient = [&] {
    const Trial trial(gpu, timed, timed_steps, lengths);
    trial.run();
    return trial.read(trial.buffers.dweights, 0, trial.buffers.weights.bytes / 4);
  };
  const auto first = gradient();
  if (first != gradient()) fail("two equal runs gave different weight gradients");
  std::cout << "the same bits twice";
}

void timing(Gpu& gpu, RnnConfig timed) {
  std::cout << "ms by hidden size:";
  for (const int hidden : {128, 256, 512, 1024}) {
    timed.inputs = timed.hidden = hidden;
    std::cout << "  " << hidden << ": " << std::flush;
    try {
      const Trial trial(gpu, timed, timed_steps, std::vector(timed_batch, timed_steps));
      std::cout << milliseconds(gpu, [&] { trial.run(); });
    } catch (const Error& error) {
      if (!std::string_view(error.what()).contains("NOT_SUPPORTED")) throw;
      std::cout << "refused";
    }
  }
}

void capture(Gpu& gpu, RnnConfig timed) {
  const Trial trial(gpu, timed, timed_steps, std::vector(timed_batch, timed_steps));
  const double plain = milliseconds(gpu, [&] { trial.run(); });
  cudaStream_t stream = gpu.context.stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  FERRY_CHECKED(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
  trial.run();
  FERRY_CHECKED(cudaStreamEndCapture, stream, &graph);
  FERRY_CHECKED(cudaGraphInstantiate, &ready, graph, 0);
  const double replayed = milliseconds(gpu, [&] { FERRY_CHECKED(cudaGraphLaunch, ready, stream); });
  std::cout << plain << " ms plain, " << replayed << " ms as a graph";
}

int run(int argc, char** argv) {
  const std::map<std::string, void (*)(Gpu&, RnnConfig)> questions{
      {"offsets", offsets}, {"padding", padding}, {"empty-row", empty_row},
      {"repeat", repeat},   {"timing", timing},   {"capture", capture}};
  const std::map<std::string, cudnnRNNAlgo_t> algorithms{
      {"standard", CUDNN_RNN_ALGO_STANDARD},
      {"persistent", CUDNN_RNN_ALGO_PERSIST_STATIC},
      {"small", CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H}};
  const std::map<std::string, std::pair<cudnnDataType_t, cudnnMathType_t>> precisions{
      {"f32", {CUDNN_DATA_FLOAT, CUDNN_FMA_MATH}},
      {"tf32", {CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH}},
      {"f16", {CUDNN_DATA_HALF, CUDNN_TENSOR_OP_MATH}}};

  std::string question;
  std::string algorithm = "standard";
  std::string precision = "f32";
  CLI::App app(
      "Tries cuDNN's LSTM. Times are for forward and backward, 50 steps and a batch of 64.");
  app.add_option("QUESTION", question)->required()->check(CLI::IsMember(questions));
  app.add_option("ALGORITHM", algorithm)->check(CLI::IsMember(algorithms));
  app.add_option("PRECISION", precision)->check(CLI::IsMember(precisions));
  CLI11_PARSE(app, argc, argv);

  device_count();  // says why, if there is none
  Gpu gpu;
  const Context::Turn turn(gpu.context);
  const auto [type, math] = precisions.at(precision);
  std::cout << std::setprecision(3);
  questions.at(question)(gpu, {.inputs = 256,
                               .hidden = 256,
                               .type = type,
                               .math = math,
                               .algorithm = algorithms.at(algorithm),
                               .padded = true});
  std::cout << '\n';
  return 0;
}

}  // namespace

int main(int argc, char** argv) { return bench::guarded_main(run, argc, argv); }
