#pragma once

#include <ferry/distributed/ranks.h>
#include <ferry/nn/module.h>

namespace ferry {

/// Trains one model on all ranks: each computes the loss on its share of a batch, and `backward`
/// gives all of them the gradient of the whole batch. Without mpirun it is `loss.backward()`.
class DataParallel {
 public:
  struct Mean {
    Tensor loss;    ///< over all ranks, without a history
    double weight;  ///< of all ranks together
  };

  /// Gives every rank the first one's parameters, and its random stream if they have no seed.
  /// Throws if their models differ. The model may still be moved, frozen or thawed, on all alike.
  template <class Nest>
  explicit DataParallel(const Nest& model) : DataParallel(nn::named_parameters(model), 0) {}

  DataParallel(DataParallel&&) noexcept;
  DataParallel& operator=(DataParallel&&) noexcept;
  ~DataParallel();

  /// `loss` is a mean over `weight` tokens, or other things. With a weight of 0 it is not looked
  /// at, and may be undefined. All ranks must call this.
  Mean backward(const Tensor& loss, double weight);
  /// Takes in a part of the batch that the next `backward` completes. Ranks may have different
  /// numbers of parts. Until then, the parameters' gradients mean nothing.
  void accumulate(const Tensor& loss, double weight);

 private:
  class State;

  DataParallel(const std::vector<NamedTensor>& parameters, int /*not the template*/);

  std::unique_ptr<State> state_;
};

}  // namespace ferry
