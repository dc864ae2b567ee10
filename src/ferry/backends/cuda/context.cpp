#include <ferry/backends/cuda/context.h>
#include <ferry/core/error.h>

#include <cstring>
#include <limits>

namespace ferry::cuda {
namespace {

/// Whether this thread has used a GPU. Going "back" to device 0 from a thread that has not would
/// start a context there, at a cost of hundreds of megabytes. Only the driver can tell, and it must
/// not be linked.
bool thread_has_context() {
  using GetCurrent = int (*)(void** context);
  static const auto get_current = [] {
    void* function = nullptr;
    FERRY_CHECKED(cudaGetDriverEntryPointByVersion, "cuCtxGetCurrent", &function, 12'000,
                  cudaEnableDefault, nullptr);
    if (!function) fail("the NVIDIA driver has no cuCtxGetCurrent");
    return reinterpret_cast<GetCurrent>(function);
  }();
  void* context = nullptr;
  return get_current(&context) == 0 && context;
}

}  // namespace

int device_count() {
  int driver = 0;
  FERRY_CHECKED(cudaDriverGetVersion, &driver);
  if (driver == 0) fail<DeviceAbsent>("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("the NVIDIA driver is for CUDA ", driver / 1000, ", and this build needs ",
         CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status, "cudaGetDeviceCount");
  if (count == 0) fail<DeviceAbsent>("the NVIDIA driver finds no GPU");
  return count;
}

Context::Turn::Turn(Context& context) : lock_(context.mutex_) {
  const bool has_context = thread_has_context();
  int current = -1;
  if (has_context) FERRY_CHECKED(cudaGetDevice, &current);
  if (current == context.index_) return;
  FERRY_CHECKED(cudaSetDevice, context.index_);
  device_to_restore_ = current;
}

Context::Turn::~Turn() {
  if (device_to_restore_ >= 0) (void)cudaSetDevice(device_to_restore_);
}

Context::Context(int index) : index_(index) {
  const Turn turn(*this);
  FERRY_CHECKED(cudaGetDeviceProperties, &gpu_, index);
  if (gpu_.memoryPoolsSupported == 0) fail("this GPU or its driver has no stream-ordered memory");
  FERRY_CHECKED(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);

  // A pool of our own, whose settings cannot disturb the host program's. By default a pool gives
  // its free memory back at every wait.
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, index};
  FERRY_CHECKED(cudaMemPoolCreate, &pool_, &properties);
  auto keep_all = std::numeric_limits<std::uint64_t>::max();
  FERRY_CHECKED(cudaMemPoolSetAttribute, pool_, cudaMemPoolAttrReleaseThreshold, &keep_all);

  for (Segment& segment : segments_) {
    void* pinned = nullptr;
    FERRY_CHECKED(cudaHostAlloc, &pinned, segment_bytes, cudaHostAllocDefault);
    segment.pinned = static_cast<std::byte*>(pinned);
    FERRY_CHECKED(cudaEventCreateWithFlags, &segment.drained, cudaEventDisableTiming);
  }
}

MemoryBlock Context::allocate(std::size_t bytes) {
  const Turn turn(*this);
  // The pool is not asked for more than the GPU has: it might take all that is free before it
  // refuses, and make other programs fail meanwhile.
  for (int attempt = 0; attempt < 2 && bytes <= gpu_.totalGlobalMem; ++attempt) {
    void* memory = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_);
    if (status != cudaErrorMemoryAllocation) {
      check(status, "cudaMallocFromPoolAsync");
      return {static_cast<std::byte*>(memory), bytes};
    }
    // The pool may hold enough, but in pieces, or in blocks whose release is still queued.
    (void)cudaGetLastError();
    synchronize();
    FERRY_CHECKED(cudaMemPoolTrimTo, pool_, 0);
  }
  fail<OutOfMemory>("cuda:", index_, " is out of memory: cannot allocate ", bytes, " bytes");
}

void Context::release(MemoryBlock block) noexcept {
  try {
    const Turn turn(*this);
    FERRY_CHECKED(cudaFreeAsync, block.address, stream_);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The context is dead, which the next call reports, or the process is ending.
  }
}

void Context::upload(const void* from, std::byte* to, std::size_t bytes) {
  const Turn turn(*this);
  for (std::size_t done = 0; done < bytes;) {
    if (segment_used_ == segment_bytes) {
      FERRY_CHECKED(cudaEventRecord, segments_[segment_].drained, stream_);
      const std::size_t next = (segment_ + 1) % segments_.size();
      FERRY_CHECKED(cudaEventSynchronize, segments_[next].drained);
      segment_ = next;
      segment_used_ = 0;
    }
    const std::size_t piece = std::min(bytes - done, segment_bytes - segment_used_);
    std::byte* staged = segments_[segment_].pinned + segment_used_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    FERRY_CHECKED(cudaMemcpyAsync, to + done, staged, piece, cudaMemcpyHostToDevice, stream_);
    constexpr std::size_t alignment = 256;
    segment_used_ += (piece + alignment - 1) / alignment * alignment;
    done += piece;
  }
}

void Context::download(const std::byte* from, void* to, std::size_t bytes) {
  const Turn turn(*this);
  FERRY_CHECKED(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToHost, stream_);
  synchronize();
}

void Context::synchronize() {
  const Turn turn(*this);
  FERRY_CHECKED(cudaStreamSynchronize, stream_);
}

std::byte* device_address(const Array& array) {
  if (array.device().is_host()) fail("a GPU was handed memory that belongs to ", array.device());
  return array.address();
}

}  // namespace ferry::cuda
