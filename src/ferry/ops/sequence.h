// Padded batches of sequences, which are time-major: [time, batch, ...]. In a mask, true means
// "hidden", as in PyTorch's attention.
#pragma once

#include <ferry/core/traverse.h>
#include <ferry/ops/create.h>

#include <ranges>
#include <vector>

namespace ferry {

struct PaddedBatch {
  Tensor values;  ///< [time, batch, ...], as long as the longest sequence
  Lengths lengths;
  FERRY_MEMBERS(values, lengths);
};

/// A batch of the sequences that lie one after another in `steps` [sum of the lengths, ...].
PaddedBatch pad_sequences(const Tensor& steps, const Lengths& lengths, Scalar fill = 0);

/// A batch of sequences [time, ...] that differ only in length.
PaddedBatch pad_sequences(const std::vector<Tensor>& sequences, Scalar fill = 0,
                          Padding side = Padding::right);

/// The same on the CPU for a range of ranges of numbers, such as a vector of vectors of ids.
template <std::ranges::input_range Sequences>
  requires std::ranges::sized_range<std::ranges::range_reference_t<Sequences>>
PaddedBatch pad_sequences(Sequences&& sequences, Scalar fill = 0, Padding side = Padding::right) {
  std::vector<std::ranges::range_value_t<std::ranges::range_reference_t<Sequences>>> steps;
  std::vector<Index> lengths;
  for (auto&& sequence : sequences) {
    lengths.push_back(std::ranges::ssize(sequence));
    for (const auto& step : sequence) steps.push_back(step);
  }
  return pad_sequences(tensor(steps), Lengths(std::move(lengths), side), fill);
}

/// Each sequence of a batch without its padding, as a view [length, ...].
std::vector<Tensor> unpad_sequences(const Tensor& x, const Lengths& lengths);

/// bool [batch, steps], true at the padding.
Tensor padding_mask(const Lengths& lengths, Index steps, Device device = Device::cpu());

/// bool [queries, keys], true where the key comes after the query. With fewer queries than keys,
/// the queries are the last ones.
Tensor causal_mask(Index queries, Index keys, Device device = Device::cpu());

/// `x` with each sequence moved so that its padding, now `fill`, is on the given side.
Tensor repad(const Tensor& x, const Lengths& lengths, Padding side, Scalar fill = 0);

/// `x` with `fill` at its padding. With -INFINITY, a softmax over time leaves the padding out.
Tensor fill_padding(const Tensor& x, const Lengths& lengths, Scalar fill);

// These pool [time, batch, ...] to [batch, ...]. What the padding holds does not matter, and an
// empty sequence gives zeros.
Tensor mean_over_time(const Tensor& x, const Lengths& lengths);
Tensor max_over_time(const Tensor& x, const Lengths& lengths);
Tensor last_step(const Tensor& x, const Lengths& lengths);

/// The order in which recurrent kernels see a batch: sequences by falling length, and for each step
/// only the rows of those still running.
class Packing {
 public:
  /// For sequences that all have `steps` steps.
  Packing(Index steps, Index batch);
  Packing(Index steps, const Lengths& lengths, Device device);

  Index batch() const { return batch_; }
  /// Step t owns the rows from starts()[t] up to starts()[t + 1].
  const std::vector<Index>& starts() const { return starts_; }

  /// [time, batch, width] to [rows, width].
  Tensor pack(const Tensor& x) const;
  /// The reverse, with zeros for the padding.
  Tensor unpack(const Tensor& rows) const;
  /// Reorders a state [layers, batch, hidden] to match the packed rows, or back.
  Tensor sort(Tensor state) const;
  Tensor unsort(Tensor state) const;

 private:
  Index steps_, batch_;
  std::vector<Index> starts_;
  Tensor positions_, order_, ranks_;  // undefined when there is no padding
};

}  // namespace ferry
