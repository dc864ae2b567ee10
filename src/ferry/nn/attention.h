#pragma once

#include <ferry/nn/layers.h>
#include <ferry/ops/attention.h>

namespace ferry::nn {

/// How a query q is scored against a value v.
enum class Score : std::uint8_t {
  dot,       ///< q . v
  general,   ///< (W q) . v
  additive,  ///< w . tanh(W q + U v)
};

/// Widths that are not the queries'.
struct AttentionOptions {
  std::optional<Index> values{};
  std::optional<Index> outputs{};
};

/// Luong's attention: tanh(combine [context, query]), where the context is the values' average
/// under the softmax of their scores. Where a whole source is masked, the context is zero.
struct Attention : Module<Attention> {
  /// A source made ready for many queries. It is batch-major, so that each sequence lies together.
  struct Memory {
    Tensor values;   ///< [batch, source, width]
    Tensor keys;     ///< the values after U; undefined unless the score is additive
    Tensor padding;  ///< bool [batch, source], or undefined
    FERRY_MEMBERS(values, keys, padding);

    /// The memory of some of the sequences.
    Memory select(const Tensor& rows) const;
    /// [batch, width]: the mean of each sequence's values.
    Tensor mean() const;
  };

  Attention(Score score_kind, Index hidden, const AttentionOptions& options = {});

  /// From `values` [source, batch, width], hiding those where `padding` [batch, source] is true.
  Memory remember(const Tensor& values, const Tensor& padding = {}) const;
  Memory remember(const Tensor& values, const Lengths& lengths) const;

  /// For queries [batch, hidden] or [time, batch, hidden]; the output is laid out as they are.
  Attended forward(const Tensor& queries, const Memory& memory) const;
  /// The same with the context itself as the output, before `combine`.
  Attended look(const Tensor& queries, const Memory& memory) const;

  std::optional<Linear> query, key, score;
  Linear combine;
  FERRY_MEMBERS(query, key, score, combine);

 private:
  Index query_width() const { return query ? query->weight.size(1) : combine.weight.size(1) / 2; }
  Index value_width() const { return combine.weight.size(1) - query_width(); }
};

/// What queries may not see. All that is given applies.
struct AttentionMask {
  bool causal = false;  ///< hide later keys, as `causal_mask` does
  Tensor padding{};     ///< bool [batch, keys], as `padding_mask` gives
  /// [queries, keys] or anything else that broadcasts to [batch, heads, queries, keys]: bool to
  /// hide, or floating-point to add to the scores.
  Tensor scores{};
  FERRY_MEMBERS(causal, padding, scores);
};

struct MultiHeadOptions {
  double dropout = 0;  ///< on the weights
  bool bias = true;
};

/// The Transformer's attention, with the parameters of PyTorch's MultiheadAttention. Inputs and the
/// output are [time, batch, width]; the weights are [batch, heads, queries, keys].
struct MultiHeadAttention : Module<MultiHeadAttention> {
  MultiHeadAttention(Index width, Index head_count, const MultiHeadOptions& options = {});

  /// Self-attention.
  Attended operator()(const Tensor& x, const AttentionMask& mask = {}) const;
  Attended operator()(const Tensor& queries, const Tensor& keys, const Tensor& values,
                      const AttentionMask& mask = {}) const;

  Parameter in_proj_weight;  ///< for queries, keys and values, one below the other
  Parameter in_proj_bias;
  Linear out_proj;
  Dropout dropout;
  Index heads;
  FERRY_MEMBERS(in_proj_weight, in_proj_bias, out_proj, dropout, heads);
};

}  // namespace ferry::nn
