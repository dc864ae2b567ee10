// A stand-in for NCCL and the few CUDA calls beside it, written from their documentation, for the
// memory of tests/cuda/emulation. A sum reads its input as early as a GPU could and writes its
// result as late, so a missing wait on either side gives a wrong result. It says nothing about real
// GPUs.
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <deque>
#include <string_view>
#include <vector>

struct CUstream_st {
  struct Sum {
    std::vector<char> input;
    void* output;
    int count;
    MPI_Datatype type;
  };

  std::deque<Sum> queue;
};

struct ncclComm {
  cudaStream_t last_stream = nullptr;
};

namespace {

constexpr std::string_view only_id{"an id with\0a zero in it", 23};
thread_local bool has_device = false;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t) { return "the emulation refused the call"; }
const char* ncclGetErrorString(ncclResult_t) { return "the emulation refused the call"; }

cudaError_t cudaSetDevice(int device) {
  has_device = device == 0;
  return has_device ? cudaSuccess : cudaErrorInvalidDevice;
}

/// Each process emulates a GPU of its own.
cudaError_t cudaDeviceGetPCIBusId(char* name, int size, int) {
  (void)std::snprintf(name, size, "%d", getpid());
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return has_device ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream->queue.empty()) return cudaSuccess;
  const auto& [input, output, count, type] = stream->queue.front();
  MPI_Allreduce(input.data(), output, count, type, MPI_SUM, MPI_COMM_WORLD);
  stream->queue.pop_front();
  return cudaErrorNotReady;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  only_id.copy(id->internal, only_id.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int size, ncclUniqueId id, int rank) {
  int true_size = 0, true_rank = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &true_size);
  MPI_Comm_rank(MPI_COMM_WORLD, &true_rank);
  if (!has_device || size != true_size || rank != true_rank ||
      std::string_view(id.internal, only_id.size()) != only_id) {
    return ncclInvalidUsage;
  }
  *ranks = new ncclComm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t op, ncclComm_t ranks, cudaStream_t stream) {
  if (op != ncclSum || !stream || (dtype != ncclFloat32 && dtype != ncclFloat64)) {
    return ncclInvalidArgument;
  }
  const bool wide = dtype == ncclFloat64;
  const auto* bytes = static_cast<const char*>(input);
  stream->queue.push_back({{bytes, bytes + count * (wide ? 8 : 4)},
                           output,
                           static_cast<int>(count),
                           wide ? MPI_DOUBLE : MPI_FLOAT});
  ranks->last_stream = stream;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* fault) { return *fault = ncclSuccess; }

ncclResult_t ncclCommAbort(ncclComm_t ranks) {
  if (ranks->last_stream) ranks->last_stream->queue.clear();
  delete ranks;
  return ncclSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
