#include <ferry/core/error.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>

#include "stream.h"

// The back end holds its lock around every call that touches these.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  std::uint64_t done = 0;

  void run_until(std::uint64_t position) {
    for (; done < position; ++done) {
      queue.front()();
      queue.pop_front();
    }
  }
  std::uint64_t end() const { return done + queue.size(); }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;
};

namespace ferry::emulation {
namespace {

constexpr std::size_t total_memory = std::size_t{4} << 30U;
constexpr std::size_t taken_by_context = 500 << 20;
thread_local bool has_context = false;

std::map<const std::byte*, std::size_t, std::greater<>>& allocations() {
  static auto* const sizes = new std::map<const std::byte*, std::size_t, std::greater<>>;
  return *sizes;
}

int get_current_context(void** context) {
  *context = has_context ? &has_context : nullptr;
  return 0;
}

template <class T>
cudaError_t give(T* to, std::type_identity_t<T> value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
  if (!stream || !has_context) fail("work was queued with no stream or no current device");
  constexpr std::size_t longest_queue = 1000;
  stream->queue.push_back(std::move(work));
  if (stream->queue.size() > longest_queue) stream->run_until(stream->done + 1);
}

bool is_device_memory(const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  const auto found = allocations().lower_bound(first);
  return found != allocations().end() && first + bytes <= found->first + found->second;
}

}  // namespace ferry::emulation

using namespace ferry::emulation;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the emulation refused the call"; }

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? give(&has_context, true) : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  return give(function, reinterpret_cast<void*>(get_current_context));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::string_view("an emulation for tests, not a GPU")
      .copy(properties->name, sizeof properties->name - 1);
  properties->totalGlobalMem = total_memory;
  properties->memoryPoolsSupported = 1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return give(stream, new CUstream_st);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return give(event, new CUevent_st);
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return give(event, {stream, stream->end()});
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stream->run_until(stream->end());
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->stream) event->stream->run_until(event->position);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  return give(pool, nullptr);
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, std::size_t) { return cudaSuccess; }
cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned) {
  return give(memory, std::malloc(bytes));
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t, cudaStream_t) {
  if (bytes > total_memory - taken_by_context || posix_memalign(memory, 256, bytes) != 0)
    return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xff, bytes);  // NaN
  allocations()[static_cast<std::byte*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  if (allocations().erase(static_cast<std::byte*>(memory)) == 0) return cudaErrorInvalidValue;
  enqueue(stream, [memory] { std::free(memory); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool upload = kind == cudaMemcpyHostToDevice;
  if (is_device_memory(to, bytes) != upload || is_device_memory(from, bytes) == upload) {
    return cudaErrorInvalidValue;
  }
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
