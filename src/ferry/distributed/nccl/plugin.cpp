// The one file that calls NCCL.
#include <cuda_runtime_api.h>
#include <ferry/core/error.h>
#include <ferry/distributed/transport.h>
#include <nccl.h>

#include <future>
#include <thread>
#include <utility>

namespace ferry::distributed {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA has failed under NCCL: ", cudaGetErrorString(status));
}

void check(ncclResult_t status) {
  if (status == ncclSuccess) return;
  fail("NCCL has failed: ", ncclGetErrorString(status), "; NCCL_DEBUG=WARN tells more");
}

ncclDataType_t type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
  return dtype == DType::int32 ? ncclInt32 : ncclInt64;
}

/// The sums have a stream of their own, so they run beside the rest of the backward pass.
class Nccl final : public GpuSums {
 public:
  explicit Nccl(int gpu) : gpu_(gpu) {}

  std::string bus() const override {
    char name[32]{};
    check(cudaDeviceGetPCIBusId(name, sizeof name, gpu_));
    return name;
  }

  std::string invitation() const override {
    ncclUniqueId id{};
    check(ncclGetUniqueId(&id));
    return {id.internal, sizeof id.internal};
  }

  void connect(const std::string& invitation, int rank, int size) override {
    ncclUniqueId id{};
    invitation.copy(id.internal, sizeof id.internal);
    check(cudaSetDevice(gpu_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(ncclCommInitRank(&ranks_, size, id, rank));
  }

  void start(Numbers numbers) override {
    if (!ranks_) fail("NCCL cannot be used after an error");
    check(cudaSetDevice(gpu_));
    check(ncclAllReduce(numbers.address, numbers.address, numbers.count, type_of(numbers.dtype),
                        ncclSum, ranks_, stream_));
  }

  // After a fault in the network the stream never ends, so waiting on it would hang.
  void finish() override {
    cudaError_t status = cudaSuccess;
    while ((status = cudaStreamQuery(stream_)) == cudaErrorNotReady) {
      ncclResult_t fault = ncclSuccess;
      check(ncclCommGetAsyncError(ranks_, &fault));
      check(fault);
      std::this_thread::yield();
    }
    check(status);
  }

  // Aborting may wait for the other ranks, which hear of the error only after this has returned.
  void abandon() noexcept override {
    if (!ranks_) return;
    std::packaged_task<ncclResult_t(ncclComm_t)> abort(ncclCommAbort);
    const std::future<ncclResult_t> done = abort.get_future();
    std::thread(std::move(abort), std::exchange(ranks_, nullptr)).detach();
    done.wait_for(std::chrono::seconds(2));
  }

 private:
  int gpu_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t ranks_ = nullptr;
};

}  // namespace
}  // namespace ferry::distributed

ferry::distributed::GpuSums* ferry_nccl(int version, int gpu) {
  using namespace ferry::distributed;
  return version == transport_version ? new Nccl(gpu) : nullptr;
}
