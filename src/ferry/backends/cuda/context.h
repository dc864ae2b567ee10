#pragma once

#include <ferry/backends/cuda/status.h>
#include <ferry/core/array.h>

#include <array>
#include <mutex>

namespace ferry::cuda {

/// How many GPUs there are. Throws, saying why, when there are none.
int device_count();

/// One GPU's stream and memory. All of ferry's work on it goes through the one stream, so memory
/// may be released as soon as its last use has been queued. It is never destroyed: a CUDA call
/// after `main` has returned is undefined.
class Context {
 public:
  explicit Context(int index);

  /// Gives this thread the GPU: it is the current device, and no other thread is between the calls
  /// that share a library's handle and workspace. The host program's device comes back afterwards.
  class [[nodiscard]] Turn {
   public:
    explicit Turn(Context& context);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    std::scoped_lock<std::recursive_mutex> lock_;
    int device_to_restore_ = -1;
  };

  int index() const { return index_; }
  const cudaDeviceProp& gpu() const { return gpu_; }
  cudaStream_t stream() const { return stream_; }

  MemoryBlock allocate(std::size_t bytes);
  void release(MemoryBlock block) noexcept;
  /// Does not wait for the GPU, unless megabytes of earlier uploads are still queued.
  void upload(const void* from, std::byte* to, std::size_t bytes);
  void download(const std::byte* from, void* to, std::size_t bytes);
  void synchronize();

 private:
  static constexpr std::size_t segment_bytes = 2 << 20;

  /// Uploads fill these in turn. `drained` says when the GPU has read one to its end.
  struct Segment {
    std::byte* pinned = nullptr;
    cudaEvent_t drained = nullptr;
  };

  int index_;
  cudaDeviceProp gpu_{};
  std::recursive_mutex mutex_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::array<Segment, 4> segments_;
  std::size_t segment_ = 0;
  std::size_t segment_used_ = 0;
};

/// An array's memory, for a kernel or a library. Throws if it is the host's.
std::byte* device_address(const Array& array);

}  // namespace ferry::cuda
