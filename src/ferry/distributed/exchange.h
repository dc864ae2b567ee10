#pragma once

#include <ferry/core/tensor.h>
#include <ferry/distributed/transport.h>

namespace ferry::distributed {

/// Where gradients are added up, and by what.
struct Route {
  /// NCCL's if each rank has all its parameters on a GPU, or else MPI's, through the host's memory.
  /// All ranks must call it.
  static Route agree(const std::vector<Tensor>& parameters);

  Device place;
  Sums* sums;
};

/// One sum of the parameters' gradients over all ranks. It sends them in their given order and in
/// buckets that depend on nothing but their sizes, so ranks match whatever their graphs are like.
class Exchange {
 public:
  Exchange(const std::vector<Tensor>& parameters, Route route);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  /// Says that a parameter's gradient, if it has one, is final.
  void release(std::size_t position);
  /// Once all are released: for each, whether it had a gradient on this rank.
  const std::string& had_gradient() const { return had_gradient_; }
  /// Gives each parameter that `anywhere` marks the sum, divided by `divisor`.
  void finish(std::string_view anywhere, double divisor);

 private:
  struct Bucket {
    std::vector<std::size_t> positions;
    Array values{};
  };

  Array take_gradient(std::size_t position);
  void send(std::vector<std::size_t> positions);
  void send_small();

  const std::vector<Tensor>& parameters_;
  Route route_;
  std::vector<bool> released_;
  std::string had_gradient_;
  std::size_t next_ = 0;
  std::vector<std::size_t> small_;  // waiting to share a bucket
  std::size_t small_bytes_ = 0;
  std::vector<Bucket> under_way_;
};

}  // namespace ferry::distributed
