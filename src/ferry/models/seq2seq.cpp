#include <ferry/models/seq2seq.h>

namespace ferry::models {
namespace {

Vocabulary with_marks(Vocabulary words) {
  if (!std::ranges::equal(words.symbols() | std::views::take(mark_count),
                          Vocabulary::marks().symbols())) {
    fail("seq2seq: a vocabulary must begin with <pad>, <unk>, <s> and </s>");
  }
  return words;
}

/// The sentences that are still running come first in a batch, so they are a view of it.
template <class Nest>
Nest first_rows(const Nest& nest, int axis, Index count) {
  return map_tensors(nest, [=](const Tensor& x) { return slice(x, axis, 0, count); });
}

}  // namespace

Index Seq2SeqConfig::encoder_hidden() const {
  if (bidirectional && hidden % 2 != 0) {
    fail("seq2seq: hidden must be even for a bidirectional encoder, not ", hidden);
  }
  return bidirectional ? hidden / 2 : hidden;
}

Seq2Seq::Seq2Seq(const Seq2SeqConfig& c, Vocabulary source_words, Vocabulary target_words)
    : config(c),
      source_vocabulary(with_marks(std::move(source_words))),
      target_vocabulary(with_marks(std::move(target_words))),
      source_embedding(source_vocabulary.size(), c.embed, {.padding = pad_id}),
      target_embedding(target_vocabulary.size(), c.embed, {.padding = pad_id}),
      encoder(c.cell, c.embed, c.encoder_hidden(),
              {.layers = c.layers, .bidirectional = c.bidirectional, .dropout = c.dropout}),
      decoder(c.cell, c.decoder_inputs(), c.hidden, {.layers = c.layers, .dropout = c.dropout}),
      attention(c.attention, c.hidden),
      dropout(c.dropout),
      output(c.hidden, target_vocabulary.size()) {}

Seq2Seq::Encoded Seq2Seq::encode(const Padded& source) const {
  const auto [values, last] = encoder(dropout(source_embedding(source.ids)), source.lengths);
  const auto both_directions = [this](const Tensor& part) {
    if (!config.bidirectional) return part;
    const Index end = part.size(0);
    return cat({slice(part, 0, 0, end, 2), slice(part, 0, 1, end, 2)}, -1);
  };
  return {attention.remember(values, source.lengths),
          {map_tensors(last, both_directions),
           zeros({values.size(1), config.hidden}, like(values)),
           {}}};
}

Seq2Seq::Decoding Seq2Seq::step(const Tensor& words, const Decoding& last,
                                const Memory& memory) const {
  const Device here = output.weight.device();
  const Tensor x =
      config.input_feeding ? cat({copy_to(here, words), copy_to(here, last.features)}, 1) : words;
  auto [h, state] = decoder.step(x, last.state);
  const Index sentences = memory.values.size(0);
  const auto [features, weights] =
      attention(h.size(0) == sentences ? h : reshape(h, {-1, sentences, config.hidden}), memory);
  return {std::move(state), dropout(flatten(features, 0, -2)), flatten(weights, 0, -2)};
}

Tensor Seq2Seq::forward(const PairBatch& batch) const {
  const auto [memory, start] = encode(batch.source);
  const auto& [ids, lengths] = batch.inputs;
  const Tensor embedded = target_embedding(ids);
  const Packing packing(ids.size(0), lengths, embedded.device());
  if (!config.input_feeding) {
    const Tensor queries = decoder(dropout(embedded), lengths, start.state).output;
    return output(dropout(packing.pack(attention(queries, memory).output)));
  }

  if (!std::ranges::is_sorted(lengths, std::greater{})) {
    fail("seq2seq: a batch must be sorted by falling target length, as PairBatch::of does");
  }
  const Tensor words = dropout(packing.pack(embedded));
  const std::vector<Index>& starts = packing.starts();
  Decoding last = start;
  Memory running = memory;
  std::vector<Tensor> features;
  for (std::size_t t = 0; t + 1 < starts.size(); ++t) {
    if (const Index rows = starts[t + 1] - starts[t]; rows < last.features.size(0)) {
      last = {first_rows(last.state, 1, rows), first_rows(last.features, 0, rows), {}};
      running = first_rows(memory, 0, rows);
    }
    last = step(slice(words, 0, starts[t], starts[t + 1]), last, running);
    features.push_back(last.features);
  }
  return output(cat(features));
}

}  // namespace ferry::models
