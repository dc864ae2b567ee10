// All of ferry's device code that is particular to CUDA: how the bodies in backends/launched/
// become kernels, with CUB for what threads do together.
#include <ferry/backends/cuda/backend.h>

#include <cub/block/block_reduce.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>
#include <cub/warp/warp_reduce.cuh>

namespace ferry::cuda {
namespace {

constexpr int warp_threads = 32;
constexpr int block_threads = 256;
constexpr int block_warps = block_threads / warp_threads;
constexpr unsigned whole_warp = 0xffffffff;
/// Kernels loop over what is beyond this many blocks.
constexpr Index most_blocks = 1 << 20;
/// Up to this width a warp keeps up with a block, and needs no barriers.
constexpr Index widest_for_a_warp = 256;

template <class T, class Term, class Merge>
__device__ T strided_fold(Index first, Index stride, Index n, T total, Term term, Merge merge) {
  for (Index j = first; j < n; j += stride) total = merge(total, term(j));
  return total;
}

struct Warp {
  static constexpr int per_block = block_warps;
  __device__ static int in_block() { return threadIdx.x / warp_threads; }
  __device__ static int lane() { return threadIdx.x % warp_threads; }

  template <class T, class Term, class Merge>
  __device__ T reduce(Index n, T start, Term term, Merge merge) const {
    using Reduce = cub::WarpReduce<T>;
    __shared__ typename Reduce::TempStorage storage[block_warps];
    const T own = strided_fold(lane(), warp_threads, n, start, term, merge);
    __syncwarp();
    const T in_lane_0 = Reduce(storage[in_block()]).Reduce(own, merge);
    return cub::ShuffleIndex<warp_threads>(in_lane_0, 0, whole_warp);
  }

  template <class Body>
  __device__ void for_each(Index n, Body body) const {
    for (Index j = lane(); j < n; j += warp_threads) body(j);
    __syncwarp();
  }

  template <class Body>
  __device__ void split(Index n, Body body) const {
    for (Index j = 0; j < n; ++j) body(*this, j);
    __syncwarp();
  }
};

struct WholeBlock {
  static constexpr int per_block = 1;
  __device__ static int in_block() { return 0; }

  template <class T, class Term, class Merge>
  __device__ T reduce(Index n, T start, Term term, Merge merge) const {
    using Reduce = cub::BlockReduce<T, block_threads>;
    __shared__ typename Reduce::TempStorage storage;
    __shared__ T result;
    const T own = strided_fold(threadIdx.x, block_threads, n, start, term, merge);
    const T in_thread_0 = Reduce(storage).Reduce(own, merge);
    if (threadIdx.x == 0) result = in_thread_0;
    __syncthreads();
    const T total = result;
    __syncthreads();  // before the next call reuses the shared memory
    return total;
  }

  template <class Body>
  __device__ void for_each(Index n, Body body) const {
    for (Index j = threadIdx.x; j < n; j += block_threads) body(j);
    __syncthreads();
  }

  template <class Body>
  __device__ void split(Index n, Body body) const {
    for (Index j = Warp::in_block(); j < n; j += block_warps) body(Warp{}, j);
    __syncthreads();
  }
};

// Without __grid_constant__, indexing into a body would make every thread copy it.

template <class Body>
__global__ void __launch_bounds__(block_threads)
    each_item(Index items, const __grid_constant__ Body body) {
  const Index stride = Index{gridDim.x} * block_threads;
  for (Index item = Index{blockIdx.x} * block_threads + threadIdx.x; item < items; item += stride) {
    body(item);
  }
}

template <class Team, class Body>
__global__ void __launch_bounds__(block_threads)
    each_team(Index items, const __grid_constant__ Body body) {
  const Index stride = Index{gridDim.x} * Team::per_block;
  for (Index item = Index{blockIdx.x} * Team::per_block + Team::in_block(); item < items;
       item += stride) {
    body(Team{}, item);
  }
}

struct RowStarts {
  int* starts;
  Index n;

  __device__ void operator()(Index row) const { starts[row] = static_cast<int>(row * n); }
};

struct Launcher {
  static std::byte* address(const Array& array) { return device_address(array); }

  template <class Body>
  void each(Index items, const Body& body) const {
    launch(each_item<Body>, items, block_threads, body);
  }

  template <class Body>
  void teams(Index items, Index width, const Body& body) const {
    if (width <= widest_for_a_warp) {
      launch(each_team<Warp, Body>, items, Warp::per_block, body);
    } else {
      launch(each_team<WholeBlock, Body>, items, WholeBlock::per_block, body);
    }
  }

  Array sort(const Array& keys, const Array& positions, int bits) const {
    if (!std::in_range<int>(keys.count()))
      fail("a GPU cannot sort ", keys.count(), " elements at once");
    const int count = static_cast<int>(keys.count());
    const int rows = static_cast<int>(keys.size(0));
    const Array sorted_keys = keys.empty_like(keys.shape());
    Array order = positions.empty_like(positions.shape());
    const Array starts = Array::empty({rows + Index{1}}, DType::int32, keys.device());
    int* row_starts = reinterpret_cast<int*>(address(starts));
    if (rows > 1) each(starts.count(), RowStarts{row_starts, keys.size(1)});

    const auto* keys_in = reinterpret_cast<const element::SortKey*>(address(keys));
    auto* keys_out = reinterpret_cast<element::SortKey*>(address(sorted_keys));
    const auto* positions_in = reinterpret_cast<const Index*>(address(positions));
    auto* positions_out = reinterpret_cast<Index*>(address(order));
    // With no scratch memory, CUB only says how much it needs.
    const auto run = [&](void* scratch, std::size_t& bytes) {
      // The segmented sort gives each row one block, which would leave most of the GPU idle.
      if (rows == 1) {
        FERRY_CHECKED(cub::DeviceRadixSort::SortPairsDescending, scratch, bytes, keys_in, keys_out,
                      positions_in, positions_out, count, 0, bits, context->stream());
      } else {
        FERRY_CHECKED(cub::DeviceSegmentedRadixSort::SortPairsDescending, scratch, bytes, keys_in,
                      keys_out, positions_in, positions_out, count, rows, row_starts,
                      row_starts + 1, 0, bits, context->stream());
      }
    };
    const Context::Turn turn(*context);
    std::size_t bytes = 0;
    run(nullptr, bytes);
    const Storage scratch(keys.device(), std::max<std::size_t>(bytes, 1));
    run(scratch.address(), bytes);
    return order;
  }

  Context* context;

 private:
  template <class Body>
  void launch(void (*kernel)(Index, Body), Index items, int items_per_block,
              const Body& body) const {
    static_assert(sizeof(Index) + sizeof(Body) <= 4096, "too large for a kernel's arguments");
    const auto blocks = std::min((items + items_per_block - 1) / items_per_block, most_blocks);
    void* arguments[] = {&items, const_cast<Body*>(&body)};
    const Context::Turn turn(*context);
    FERRY_CHECKED(cudaLaunchKernel, reinterpret_cast<const void*>(kernel), dim3(blocks),
                  dim3(block_threads), arguments, 0, context->stream());
  }
};

}  // namespace
}  // namespace ferry::cuda

const ferry::Plugin* ferry_plugin() {
  return ferry::cuda::CudaBackend<ferry::cuda::Launcher>::plugin();
}
