#include <ferry/ops/check.h>
#include <ferry/ops/create.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/sequence.h>
#include <ferry/ops/shape.h>

#include <numeric>

namespace ferry {

Tensor padding_mask(const Lengths& lengths, Index steps, Device device) {
  const Shape shape{lengths.size(), steps};
  std::vector<char> hidden(checked_count(shape), 1);
  lengths.check("padding_mask", steps, lengths.size());
  for (Index row = 0; row < lengths.size(); ++row) {
    std::fill_n(hidden.begin() + row * steps + lengths.first_step(row, steps), lengths[row], 0);
  }
  return from_memory(hidden.data(), std::ssize(hidden), shape, {DType::boolean, device});
}

Tensor causal_mask(Index queries, Index keys, Device device) {
  checked_count({queries, keys});
  const auto positions = [&](Index first) {
    return cast(arange(first, keys, 1, device), DType::int32);
  };
  return positions(0) > unsqueeze(positions(keys - queries), 1);
}

Tensor repad(const Tensor& x, const Lengths& lengths, Padding side, Scalar fill) {
  if (x.rank() < 2) fail("repad: sequences are [time, batch, ...], not ", x.shape());
  const Index steps = x.size(0);
  const Index batch = x.size(1);
  lengths.check("repad", steps, batch);
  const Lengths moved({lengths.begin(), lengths.end()}, side);

  std::vector<Index> sources(steps * batch, steps * batch);  // one row past the end is the filling
  for (Index row = 0; row < batch; ++row) {
    for (Index t = 0; t < lengths[row]; ++t) {
      sources[(moved.first_step(row, steps) + t) * batch + row] =
          (lengths.first_step(row, steps) + t) * batch + row;
    }
  }
  const Tensor rows = flatten(x, 0, 1);
  const Tensor filled = cat({rows, full(rows.shape().with(0, 1), fill, like(x))});
  return reshape(index_select(filled, 0, tensor(sources, x.device())), x.shape());
}

Packing::Packing(Index steps, Index batch) : steps_(steps), batch_(batch), starts_(steps + 1) {
  for (Index t = 0; t <= steps; ++t) starts_[t] = t * batch;
}

Packing::Packing(Index steps, const Lengths& lengths, Device device)
    : Packing(steps, lengths.size()) {
  lengths.check("packing", steps, batch_);
  if (std::ranges::count(lengths, steps) == batch_) return;

  std::vector<Index> order(batch_);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index row) { return std::pair(-lengths[row], row); });
  std::vector<Index> ranks(batch_);
  for (Index rank = 0; rank < batch_; ++rank) ranks[order[rank]] = rank;

  std::vector<Index> positions;
  starts_.assign(1, 0);
  for (Index t = 0; t < lengths[order.front()]; ++t) {
    for (const Index row : order) {
      if (lengths[row] <= t) break;
      positions.push_back((lengths.first_step(row, steps) + t) * batch_ + row);
    }
    starts_.push_back(std::ssize(positions));
  }
  positions_ = tensor(positions, device);
  order_ = tensor(order, device);
  ranks_ = tensor(ranks, device);
}

Tensor Packing::pack(const Tensor& x) const {
  if (x.rank() != 3 || x.size(0) != steps_ || x.size(1) != batch_) {
    fail("pack: the input must be [", steps_, ", ", batch_, ", width], not ", x.shape());
  }
  const Tensor rows = flatten(x, 0, 1);
  return positions_.defined() ? index_select(rows, 0, positions_) : rows;
}

Tensor Packing::unpack(const Tensor& rows) const {
  const Shape shape{steps_, batch_, rows.size(1)};
  if (!positions_.defined()) return reshape(rows, shape);
  const Tensor blank = broadcast_to(zeros({}, like(rows)), {steps_ * batch_, rows.size(1)});
  return reshape(index_add(blank, 0, positions_, rows), shape);
}

Tensor Packing::sort(const Tensor& state) const {
  return order_.defined() && state.defined() ? index_select(state, 1, order_) : state;
}

Tensor Packing::unsort(const Tensor& state) const {
  return ranks_.defined() && state.defined() ? index_select(state, 1, ranks_) : state;
}

}  // namespace ferry
