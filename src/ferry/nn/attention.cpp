#include <ferry/nn/attention.h>
#include <ferry/nn/init.h>
#include <ferry/ops/check.h>
#include <ferry/ops/create.h>
#include <ferry/ops/index.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/sequence.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

namespace ferry::nn {
namespace {

constexpr LinearOptions no_bias{.bias = false};

Index joined_width(Index hidden, Index values) {
  checked_count({2, std::max(hidden, values)});
  return positive("Attention", "hidden", hidden) +
         positive("Attention", "the values' width", values);
}

void check_sequence(std::string_view layer, std::string_view name, const Tensor& x, Index width) {
  if (x.rank() != 3 || x.size(2) != width) {
    fail(layer, ": ", name, " must be [time, batch, ", width, "], not ", x.shape());
  }
}

void check_padding(std::string_view layer, const Tensor& padding, Index batch, Index keys) {
  if (padding.dtype() != DType::boolean || padding.shape() != Shape{batch, keys}) {
    fail(layer, ": the padding mask must be bool [batch, source] = ", Shape{batch, keys}, ", not ",
         padding.dtype(), " ", padding.shape());
  }
}

/// For batch-major queries that have been projected.
Attended additive_attention(const Linear& score, const Tensor& queries,
                            const Attention::Memory& memory) {
  // A few queries at a time, since each takes as much memory as all the keys.
  constexpr Index most_values = 1 << 24;
  const Index at_once = std::max<Index>(1, most_values / std::max<Index>(1, memory.keys.count()));
  std::vector<Tensor> parts;
  for (Index first = 0; first < std::max<Index>(1, queries.size(1)); first += at_once) {
    const Tensor some = slice(queries, 1, first, first + at_once);
    parts.push_back(squeeze(score(tanh(unsqueeze(some, 2) + unsqueeze(memory.keys, 1))), -1));
  }
  Tensor scores = cat(parts, 1);
  if (memory.padding.defined()) {
    scores = masked_fill(scores, unsqueeze(memory.padding, 1), -INFINITY);
  }
  const Tensor weights = softmax(scores);
  return {matmul(weights, memory.values), weights};
}

/// Scores [batch, heads, queries, keys] under a mask.
Tensor masked(Tensor scores, const AttentionMask& mask) {
  const auto [causal, padding, extra] = copy_to(scores.device(), mask);
  const Index batch = scores.size(0);
  const Index keys = scores.size(3);
  if (extra.defined()) {
    if (!broadcasts_to(extra.shape(), scores.shape())) {
      fail("MultiHeadAttention: the mask ", extra.shape(), " does not broadcast to the scores ",
           scores.shape());
    }
    scores = is_floating(extra.dtype()) ? scores + cast(extra, scores.dtype())
                                        : masked_fill(scores, extra, -INFINITY);
  }
  Tensor hidden = causal ? causal_mask(scores.size(2), keys, scores.device()) : Tensor();
  if (padding.defined()) {
    check_padding("MultiHeadAttention", padding, batch, keys);
    const Tensor padded = reshape(padding, {batch, 1, 1, keys});
    hidden = causal ? hidden | padded : padded;
  }
  return hidden.defined() ? masked_fill(scores, hidden, -INFINITY) : scores;
}

/// Attention over projected sequences.
Attended attend(const MultiHeadAttention& layer, const Tensor& queries, const Tensor& keys,
                const Tensor& values, const AttentionMask& mask) {
  const Index head_width = queries.size(2) / layer.heads;
  const auto by_head = [&](const Tensor& x) {
    return permute(reshape(x, {x.size(0), x.size(1), layer.heads, head_width}), {1, 2, 0, 3});
  };
  const Tensor scaled = queries * (1 / std::sqrt(static_cast<double>(head_width)));
  const Tensor scores = matmul(by_head(scaled), transpose(by_head(keys)));
  const Tensor weights = layer.dropout(softmax(masked(scores, mask)));
  const Tensor context = permute(matmul(weights, by_head(values)), {2, 0, 1, 3});
  return {layer.out_proj(reshape(context, queries.shape())), weights};
}

}  // namespace

Attention::Attention(Score score_kind, Index hidden, const AttentionOptions& options)
    : combine(joined_width(hidden, options.values.value_or(hidden)),
              options.outputs.value_or(hidden), no_bias) {
  const Index values = options.values.value_or(hidden);
  if (score_kind == Score::dot && values != hidden) {
    fail("Attention: dot scores need queries and values of one width, not ", hidden, " and ",
         values);
  }
  if (score_kind == Score::general) query.emplace(hidden, values, no_bias);
  if (score_kind == Score::additive) {
    query.emplace(hidden, hidden, no_bias);
    key.emplace(values, hidden, no_bias);
    score.emplace(hidden, 1, no_bias);
  }
}

Tensor Attention::Memory::mean() const {
  // A query of zeros weighs all that is not hidden alike.
  const Tensor indifferent = zeros(values.shape().with(1, 1), like(values));
  return squeeze(dot_attention(indifferent, values.detach(), values, padding).output, 1);
}

Attention::Memory Attention::Memory::select(const Tensor& rows) const {
  const Tensor ids = copy_to(values.device(), rows);
  return map_tensors(*this, [&ids](const Tensor& x) { return index_select(x, 0, ids); });
}

Attention::Memory Attention::remember(const Tensor& values, const Tensor& padding) const {
  check_sequence("Attention", "the values", values, value_width());
  Memory memory{
      contiguous(transpose(copy_to(device(), values), 0, 1)), {}, copy_to(device(), padding)};
  if (padding.defined()) check_padding("Attention", padding, values.size(1), values.size(0));
  if (key) memory.keys = (*key)(memory.values);
  return memory;
}

Attention::Memory Attention::remember(const Tensor& values, const Lengths& lengths) const {
  check_sequence("Attention", "the values", values, value_width());
  const Index steps = values.size(0);
  lengths.check("Attention", steps, values.size(1));
  const bool padded = std::ranges::count(lengths, steps) != lengths.size();
  return remember(values, padded ? padding_mask(lengths, steps, device()) : Tensor());
}

Attended Attention::forward(const Tensor& queries, const Memory& memory) const {
  const auto [context, weights] = look(queries, memory);
  return {tanh(combine(cat({context, queries}, -1))), weights};
}

Attended Attention::look(const Tensor& queries, const Memory& memory) const {
  if (const Device here = combine.weight.device();
      queries.device() != here || memory.values.device() != here) {
    return look(copy_to(here, queries), copy_to(here, memory));
  }
  const Index batch = memory.values.size(0);
  const Index hidden = query_width();
  const bool one_step = queries.rank() == 2;
  if ((!one_step && queries.rank() != 3) || queries.size(-2) != batch ||
      queries.size(-1) != hidden) {
    fail("Attention: the queries must be ", Shape{batch, hidden}, " or a sequence of those, not ",
         queries.shape());
  }
  const auto batch_first = [one_step](const Tensor& x) {
    return one_step ? unsqueeze(x, 1) : transpose(x, 0, 1);
  };
  const auto as_queries = [one_step](const Tensor& x) {
    return one_step ? squeeze(x, 1) : transpose(x, 0, 1);
  };

  const Tensor q = batch_first(query ? (*query)(queries) : queries);
  const auto [context, weights] =
      score ? additive_attention(*score, q, memory)
            : dot_attention(q, memory.values, memory.values, memory.padding);
  return {as_queries(context), as_queries(weights)};
}

MultiHeadAttention::MultiHeadAttention(Index width, Index head_count,
                                       const MultiHeadOptions& options)
    : out_proj(positive("MultiHeadAttention", "the width", width), width, {.bias = options.bias}),
      dropout(probability("MultiHeadAttention", options.dropout)),
      heads(positive("MultiHeadAttention", "heads", head_count)) {
  if (width % heads != 0) {
    fail("MultiHeadAttention: the width ", width, " does not divide into ", heads, " heads");
  }
  // Glorot's bound, sqrt(6 / (inputs + outputs)).
  in_proj_weight = scaled_uniform({3 * width, width}, static_cast<double>(4 * width) / 6);
  if (options.bias) {
    in_proj_bias = Parameter(zeros({3 * width}));
    out_proj.bias.assign(zeros({}));
  }
}

Attended MultiHeadAttention::operator()(const Tensor& x, const AttentionMask& mask) const {
  check_sequence("MultiHeadAttention", "the input", x, in_proj_weight.size(1));
  const auto [queries, keys, values] =
      chunk<3>(linear(copy_to(device(), x), in_proj_weight, in_proj_bias), 2);
  return attend(*this, queries, keys, values, mask);
}

Attended MultiHeadAttention::operator()(const Tensor& queries, const Tensor& keys,
                                        const Tensor& values, const AttentionMask& mask) const {
  const Index width = in_proj_weight.size(1);
  check_sequence("MultiHeadAttention", "the queries", queries, width);
  check_sequence("MultiHeadAttention", "the keys", keys, width);
  check_shape("MultiHeadAttention", "the keys", keys, queries.shape().with(0, keys.size(0)));
  check_shape("MultiHeadAttention", "the values", values, keys.shape());
  const auto project = [&](const Tensor& x, Index part) {
    const auto block = [&](const Tensor& whole) {
      return whole.defined() ? slice(whole, 0, part * width, (part + 1) * width) : whole;
    };
    return linear(copy_to(device(), x), block(in_proj_weight), block(in_proj_bias));
  };
  return attend(*this, project(queries, 0), project(keys, 1), project(values, 2), mask);
}

}  // namespace ferry::nn
