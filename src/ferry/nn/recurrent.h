#pragma once

#include <ferry/nn/layers.h>
#include <ferry/ops/recurrent.h>

namespace ferry::nn {

struct RecurrentOptions {
  Index layers = 1;
  bool bidirectional = false;
  double dropout = 0;  ///< between layers
  bool bias = true;
  /// On each weight_hh, with one mask for all the steps of a call: AWD-LSTM's DropConnect.
  double weight_dropout = 0;
};

/// A stack of recurrent layers whose cell is chosen at run time; LSTM, GRU and RNN fix it.
///
/// Input is [time, batch, inputs], and output [time, batch, directions * hidden]. A state is
/// [layers * directions, batch, hidden], and zeros unless given. With lengths, the output is zero
/// at the padding, and the final state is each sequence's own.
class Recurrent : public Module<Recurrent> {
 public:
  Recurrent(Cell cell, Index inputs, Index hidden, const RecurrentOptions& options = {});

  RecurrentResult operator()(const Tensor& x, const RecurrentState& initial = {}) const;
  RecurrentResult operator()(const Tensor& x, const Lengths& lengths,
                             const RecurrentState& initial = {}) const;
  RecurrentResult operator()(const Tensor& x, std::initializer_list<Index> lengths,
                             const RecurrentState& initial = {}) const {
    return (*this)(x, Lengths(lengths), initial);
  }

  /// One step of a one-way stack: [batch, inputs] to [batch, hidden].
  RecurrentResult step(const Tensor& x, const RecurrentState& state = {}) const;

  /// The parameters of one layer in one direction.
  struct Weights {
    Parameter weight_ih, weight_hh, bias_ih, bias_hh;
    std::array<std::string, 4> names;  ///< PyTorch's, such as "weight_ih_l1_reverse"
  };

  Weights& weights(Index layer, bool reverse = false);
  Cell cell() const { return cell_; }
  Index inputs() const { return weights_.front().weight_ih.size(1); }
  Index hidden() const { return weights_.front().weight_hh.size(1); }
  Index layers() const { return std::ssize(weights_) / directions_; }
  Index directions() const { return directions_; }

 private:
  Tensor checked_input(const Tensor& x, int rank) const;
  RecurrentResult run(Tensor rows, const Packing& packing, const RecurrentState& initial) const;

  static void ferry_children(auto& self, auto& child) {
    for (auto& [weight_ih, weight_hh, bias_ih, bias_hh, names] : self.weights_) {
      child(names[0], weight_ih);
      child(names[1], weight_hh);
      child(names[2], bias_ih);
      child(names[3], bias_hh);
    }
    child("dropout", self.dropout_);
    child("weight_dropout", self.weight_dropout_);
  }

  Cell cell_;
  Index directions_;
  std::vector<Weights> weights_;
  Dropout dropout_, weight_dropout_;
  FERRY_MEMBERS(cell_, directions_, weights_, dropout_, weight_dropout_);
};

template <Cell Kind>
struct RecurrentOf final : Recurrent {
  RecurrentOf(Index inputs, Index hidden, const RecurrentOptions& options = {})
      : Recurrent(Kind, inputs, hidden, options) {}
};

using LSTM = RecurrentOf<Cell::lstm>;
using GRU = RecurrentOf<Cell::gru>;
using RNN = RecurrentOf<Cell::rnn>;

}  // namespace ferry::nn

// It adds no data, so its base's list is complete.
template <ferry::Cell Kind>
struct ferry::Traverse<ferry::nn::RecurrentOf<Kind>> : Traverse<nn::Recurrent> {};
