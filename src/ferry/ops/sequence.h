// Padded batches of sequences, which are time-major: [time, batch, ...]. In a mask, true means
// "hidden", as in PyTorch's attention.
#pragma once

#include <ferry/core/lengths.h>
#include <ferry/core/tensor.h>

#include <span>
#include <vector>

namespace ferry {

/// bool [batch, steps], true at the padding.
Tensor padding_mask(const Lengths& lengths, Index steps, Device device = Device::cpu());

/// bool [queries, keys], true where the key comes after the query. With fewer queries than keys,
/// the queries are the last ones.
Tensor causal_mask(Index queries, Index keys, Device device = Device::cpu());

/// `x` with each sequence moved so that its padding, now `fill`, is on the given side.
Tensor repad(const Tensor& x, const Lengths& lengths, Padding side, Scalar fill = 0);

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
  Tensor sort(const Tensor& state) const;
  Tensor unsort(const Tensor& state) const;

 private:
  Index steps_, batch_;
  std::vector<Index> starts_;
  Tensor positions_, order_, ranks_;  // undefined when there is no padding
};

}  // namespace ferry
