// The one file that calls MPI.
#include <dlfcn.h>
#include <ferry/core/error.h>
#include <ferry/distributed/transport.h>
#include <mpi.h>

#include <numeric>
#include <vector>

namespace ferry::distributed {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail("MPI has failed: ", std::string_view(text, length));
}

/// Runs `start(&request)` to its end. Open MPI moves data only while it is being called.
void complete(const auto& start, const Pause& pause) {
  MPI_Request request = MPI_REQUEST_NULL;
  check(start(&request));
  for (int done = 0; check(MPI_Test(&request, &done, MPI_STATUS_IGNORE)), done == 0;) pause();
}

MPI_Datatype type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == DType::int32 ? MPI_INT32_T : MPI_INT64_T;
}

std::vector<int> starts_of(std::span<const int> sizes) {
  std::vector<int> starts(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  return starts;
}

/// Open MPI's components look for its symbols among the global ones.
void make_library_global() {
  if (Dl_info library; dladdr(reinterpret_cast<void*>(&PMPI_Init_thread), &library) != 0) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
}

class Mpi final : public Transport {
 public:
  Mpi() {
    check(MPI_Initialized(&program_uses_mpi_));
    if (program_uses_mpi_ == 0) {
      make_library_global();
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level_));
    } else {
      check(MPI_Query_thread(&thread_level_));
    }
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
    check(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(ranks_, &rank_));
    check(MPI_Comm_size(ranks_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_threads() const override { return thread_level_ >= MPI_THREAD_SERIALIZED; }
  bool is_open() const override {
    int finalized = 0;
    return MPI_Finalized(&finalized) == MPI_SUCCESS && finalized == 0;
  }

  void gather(const void* mine, std::span<const int> sizes, void* all,
              const Pause& pause) override {
    const std::vector<int> starts = starts_of(sizes);
    complete(
        [&](MPI_Request* request) {
          return MPI_Iallgatherv(mine, sizes[rank_], MPI_BYTE, all, sizes.data(), starts.data(),
                                 MPI_BYTE, ranks_, request);
        },
        pause);
  }

  void broadcast(std::span<std::byte> bytes, const Pause& pause) override {
    for (std::size_t at = 0; at < bytes.size(); at += largest_piece) {
      const auto size = static_cast<int>(std::min(largest_piece, bytes.size() - at));
      complete(
          [&](MPI_Request* request) {
            return MPI_Ibcast(&bytes[at], size, MPI_BYTE, 0, ranks_, request);
          },
          pause);
    }
  }

  void sum(Numbers numbers, const Pause& pause) override {
    const std::size_t width = size_of(numbers.dtype);
    const std::size_t piece = std::min(largest_piece, size_ * largest_slice) / width;
    for (std::size_t at = 0; at < numbers.count; at += piece) {
      sum_piece({numbers.address + at * width, std::min(piece, numbers.count - at), numbers.dtype},
                pause);
    }
  }

  void close() override {
    if (program_uses_mpi_ == 0) MPI_Finalize();
  }

 private:
  static constexpr std::size_t largest_piece = 64 << 20;
  static constexpr std::size_t largest_slice = 1 << 20;

  /// Each rank adds up one slice and hands it to the others, so it sends under twice the piece
  /// however many they are. In place, Open MPI 4's MPI_Iallreduce sends all of it up a tree and
  /// down again, and no MPI promises an order of adding.
  void sum_piece(Numbers piece, const Pause& pause) {
    MPI_Datatype type = type_of(piece.dtype);
    const auto count = static_cast<int>(piece.count);
    std::vector<int> slices(size_, count / size_);
    for (int rank = 0; rank < count % size_; ++rank) ++slices[rank];
    const std::vector<int> starts = starts_of(slices);
    const int mine = slices[rank_];

    std::vector<int> sent = slices;
    std::vector<int> received(size_, mine);
    sent[rank_] = received[rank_] = 0;
    const std::vector<int> places = starts_of(received);
    const std::size_t width = size_of(piece.dtype);
    inbox_.resize(std::max(inbox_.size(), width * mine * size_));
    complete(
        [&](MPI_Request* request) {
          return MPI_Ialltoallv(piece.address, sent.data(), starts.data(), type, inbox_.data(),
                                received.data(), places.data(), type, ranks_, request);
        },
        pause);

    // The running sum passes through the terms, until it reaches this rank's own and stays there.
    const auto term = [&](int rank) {
      return rank == rank_ ? piece.address + width * starts[rank]
                           : inbox_.data() + width * places[rank];
    };
    for (int rank = 1; rank < size_; ++rank) {
      check(MPI_Reduce_local(term(rank <= rank_ ? rank - 1 : rank), term(std::min(rank, rank_)),
                             mine, type, MPI_SUM));
    }

    complete(
        [&](MPI_Request* request) {
          return MPI_Iallgatherv(MPI_IN_PLACE, 0, type, piece.address, slices.data(), starts.data(),
                                 type, ranks_, request);
        },
        pause);
  }

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int program_uses_mpi_ = 0, thread_level_ = 0, rank_ = 0, size_ = 0;
  std::vector<std::byte> inbox_;
};

}  // namespace
}  // namespace ferry::distributed

ferry::distributed::Transport* ferry_mpi(int version) {
  using namespace ferry::distributed;
  return version == transport_version ? new Mpi : nullptr;
}
