#include <ferry/backends/cuda/rnn.h>

#include "support.h"

using namespace ferry;
using namespace ferry::cuda;

namespace {

void describe(const RnnConfig& config, const std::vector<int>& lengths) {
  const RnnCall call(nullptr, config, std::ranges::max(lengths), lengths);
}

}  // namespace

TEST_CASE("cuDNN accepts every kind of descriptor that ferry makes") {
  const std::pair<cudnnDataType_t, cudnnMathType_t> precisions[] = {
      {CUDNN_DATA_FLOAT, CUDNN_FMA_MATH},
      {CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH},
      {CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH}};
  for (const Cell cell : {Cell::lstm, Cell::gru, Cell::rnn}) {
    for (const auto& [type, math] : precisions) {
      for (const int size : {1, 2}) {
        RnnConfig config{cell, 7 * size - 6, 50 * size - 49, size, size, type, math};
        CHECK_NOTHROW(describe(config, {5, 3, 3, 1}));
        config.padded = true;
        CHECK_NOTHROW(describe(config, {4, 4}));
        CHECK_NOTHROW(describe(config, {longest_rnn_sequence}));
        if (type == CUDNN_DATA_DOUBLE) continue;
        config.algorithm = CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H;
        CHECK_NOTHROW(describe(config, {4, 4}));
      }
    }
  }
}

TEST_CASE("what cuDNN refuses is an error that names the call, and ferry does not ask for it") {
  const RnnConfig config{.inputs = 4, .hidden = 4};
  CHECK_FAILS(describe(config, {1, 3}), "cudnnSetRNNDataDescriptor", "BAD_PARAM");
  CHECK_FAILS(describe(config, {3, 0}), "cudnnSetRNNDataDescriptor");
  CHECK_FAILS(describe(config, {longest_rnn_sequence + 1}), "NOT_SUPPORTED");
  CHECK_FAILS(describe({.inputs = 4, .hidden = 0}, {2}), "cudnnSetRNNDescriptor_v8");

  const auto takes = [](const Packing& packing) {
    return Rnn::takes(packing.starts(), packing.batch());
  };
  CHECK(takes(Packing(3, {1, 3}, Device::cpu())));
  CHECK(takes(Packing(longest_rnn_sequence, 1)));
  CHECK_FALSE(takes(Packing(3, {3, 0}, Device::cpu())));
  CHECK_FALSE(takes(Packing(longest_rnn_sequence + 1, 1)));
  CHECK_FALSE(takes(Packing(0, 2)));
  CHECK_FALSE(takes(Packing(2, 0)));
}
