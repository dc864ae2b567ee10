#include <ferry/core/map_batch.h>
#include <ferry/core/record.h>
#include <ferry/ops/check.h>
#include <ferry/ops/create.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/looked_up.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/sequence.h>
#include <ferry/ops/shape.h>

#include <cmath>
#include <numeric>

namespace ferry {
namespace {

void check_batch(std::string_view op, const Tensor& x, const Lengths& lengths) {
  if (x.rank() < 2) fail(op, ": sequences are [time, batch, ...], not ", x.shape());
  lengths.check(op, x.size(0), x.size(1));
}

/// With axes of size 1 added at the end.
Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, -1);
  return x;
}

/// The lengths, in a form that broadcasts to a step of `x`.
Tensor per_sequence(const Lengths& lengths, const Tensor& x) {
  return with_rank(tensor(std::vector(lengths.begin(), lengths.end()), x.device()), x.rank() - 1);
}

/// A padded batch in which step t of a sequence is `x[source(sequence, t)]`.
Tensor laid_out(const Tensor& x, Index steps, const Lengths& lengths, Scalar fill,
                const std::function<Index(Index, Index)>& source) {
  const Tensor rows = cat({x, full(x.shape().with(0, 1), fill, like(x))});
  const Index batch = lengths.size();
  std::vector<Index> sources(checked_count({steps, batch}), rows.size(0) - 1);
  for (Index row = 0; row < batch; ++row) {
    for (Index t = 0; t < lengths[row]; ++t) {
      sources[(lengths.first_step(row, steps) + t) * batch + row] = source(row, t);
    }
  }
  return reshape(index_select(rows, 0, tensor(sources, rows.device())),
                 rows.shape().with(0, batch).with_new(0, steps));
}

/// The same for sequences that lie one after another.
Tensor laid_out(const Tensor& x, Index steps, const Lengths& lengths, Scalar fill) {
  std::vector<Index> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), Index{0});
  return laid_out(x, steps, lengths, fill, [&](Index row, Index t) { return starts[row] + t; });
}

Index longest(const Lengths& lengths) {
  return lengths.size() == 0 ? 0 : std::ranges::max(lengths);
}

Array sequence_in(const Array& batch, const Lengths& lengths, Index row) {
  return batch.select(1, row).narrow(0, lengths.first_step(row, batch.size(0)), lengths[row]);
}

/// A padded batch of separate sequences, each copied once.
Tensor side_by_side(const std::vector<Tensor>& sequences, const Lengths& lengths,
                    const Array& fill) {
  const Index steps = longest(lengths);
  Array batch = fill.empty_like(sequences[0].shape().with(0, lengths.size()).with_new(0, steps));
  std::vector<Array> sources{fill};
  kernel::MapBatch copies;
  for (Index row = 0; row < lengths.size(); ++row) {
    const Array own = sequence_in(batch, lengths, row);
    const Array padding = batch.select(1, row).narrow(
        0, lengths.padding() == Padding::left ? 0 : lengths[row], steps - lengths[row]);
    copies.add<formula::Copy>({&own}, sources.emplace_back(sequences[row].array()));
    copies.add<formula::Copy>({&padding}, fill);
  }
  copies.run();
  batch.storage().id_range = kernel::joint_id_range(sources);
  return record_many(std::move(batch), sequences, [lengths](const Array& dy, const Flow& flow) {
    for (Index row = 0; row < lengths.size(); ++row) {
      if (auto* d = flow.input(row)) *d += sequence_in(dy, lengths, row);
    }
  });
}

}  // namespace

PaddedBatch pad_sequences(const Tensor& steps, const Lengths& lengths, Scalar fill) {
  if (steps.rank() == 0) fail("pad_sequences: the steps must have at least one axis");
  lengths.check("pad_sequences", steps.size(0), lengths.size());
  const Index total = std::accumulate(lengths.begin(), lengths.end(), Index{0});
  if (total != steps.size(0)) {
    fail("pad_sequences: the lengths add up to ", total, ", but the steps are ", steps.shape());
  }
  return {laid_out(steps, longest(lengths), lengths, fill), lengths};
}

PaddedBatch pad_sequences(const std::vector<Tensor>& sequences, Scalar fill, Padding side) {
  if (sequences.empty()) fail("pad_sequences: there are no sequences");
  const Tensor& first = sequences.front();
  std::vector<Index> sizes;
  for (const Tensor& sequence : sequences) {
    if (sequence.rank() == 0 || sequence.shape().without(0) != first.shape().without(0)) {
      fail("pad_sequences: sequences are [time, ...] and differ only in length, unlike ",
           first.shape(), " and ", sequence.shape());
    }
    check_alike("pad_sequences", "the first sequence", first, "another", sequence);
    sizes.push_back(sequence.size(0));
  }
  const Lengths lengths(std::move(sizes), side);
  return {side_by_side(sequences, lengths, full({}, fill, like(first)).array()), lengths};
}

std::vector<Tensor> unpad_sequences(const Tensor& x, const Lengths& lengths) {
  check_batch("unpad_sequences", x, lengths);
  std::vector<Tensor> sequences;
  for (Index row = 0; row < lengths.size(); ++row) {
    const Index first = lengths.first_step(row, x.size(0));
    sequences.push_back(slice(select(x, 1, row), 0, first, first + lengths[row]));
  }
  return sequences;
}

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
  check_batch("repad", x, lengths);
  const Index steps = x.size(0);
  return laid_out(flatten(x, 0, 1), steps, Lengths({lengths.begin(), lengths.end()}, side), fill,
                  [&](Index row, Index t) {
                    return (lengths.first_step(row, steps) + t) * lengths.size() + row;
                  });
}

Tensor fill_padding(const Tensor& x, const Lengths& lengths, Scalar fill) {
  check_batch("fill_padding", x, lengths);
  const Tensor hidden = transpose(padding_mask(lengths, x.size(0), x.device()));
  return masked_fill(x, with_rank(hidden, x.rank()), fill);
}

Tensor mean_over_time(const Tensor& x, const Lengths& lengths) {
  check_batch("mean_over_time", x, lengths);
  return sum(fill_padding(x, lengths, 0), 0) / maximum(per_sequence(lengths, x), 1);
}

Tensor max_over_time(const Tensor& x, const Lengths& lengths) {
  check_batch("max_over_time", x, lengths);
  check_floating("max_over_time", "the input", x);
  if (x.size(0) == 0) return sum(x, 0);
  const Tensor largest = max(fill_padding(x, lengths, -INFINITY), 0);
  return masked_fill(largest, per_sequence(lengths, x) == 0, 0);
}

Tensor last_step(const Tensor& x, const Lengths& lengths) {
  check_batch("last_step", x, lengths);
  std::vector<Index> taken;
  std::vector<Index> last_rows;
  for (Index row = 0; row < lengths.size(); ++row) {
    taken.push_back(std::min<Index>(lengths[row], 1));
    const Index last = lengths.first_step(row, x.size(0)) + lengths[row] - 1;
    if (lengths[row] > 0) last_rows.push_back(last * lengths.size() + row);
  }
  return laid_out(index_select(flatten(x, 0, 1), 0, tensor(last_rows, x.device())), 1, taken, 0)[0];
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
  Tensor rows = flatten(x, 0, 1);
  if (!positions_.defined()) return rows;
  // Packing the ids keeps these the rows of a table.
  if (const auto& source = rows.looked_up(); source && source->describes(rows)) {
    return lookup(source->table, source->copy_ids(positions_));
  }
  return index_select(rows, 0, positions_);
}

Tensor Packing::unpack(const Tensor& rows) const {
  const Shape shape{steps_, batch_, rows.size(1)};
  if (!positions_.defined()) return reshape(rows, shape);
  const Tensor blank = broadcast_to(zeros({}, like(rows)), {steps_ * batch_, rows.size(1)});
  return reshape(index_add(blank, 0, positions_, rows), shape);
}

Tensor Packing::sort(Tensor state) const {
  return order_.defined() && state.defined() ? index_select(state, 1, order_) : std::move(state);
}

Tensor Packing::unsort(Tensor state) const {
  return ranks_.defined() && state.defined() ? index_select(state, 1, ranks_) : std::move(state);
}

}  // namespace ferry
