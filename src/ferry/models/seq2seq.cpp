#include <ferry/models/seq2seq.h>

namespace ferry::models {
namespace {

Vocabulary with_marks(Vocabulary words) {
  if (!words.has_marks()) fail("seq2seq: a vocabulary must begin with <pad>, <unk>, <s> and </s>");
  return words;
}

/// Output weights must be small, and a recurrent layer's inputs must not. So the embeddings of a
/// model with ties are stored smaller by this factor.
double tied_scale(const Tensor& table) { return std::sqrt(static_cast<double>(table.size(1))); }

/// The sentences that are still running come first in a batch, so they are a view of it.
template <class Nest>
Nest first_rows(const Nest& nest, int axis, Index count) {
  return map_tensors(nest, [=](const Tensor& x) { return slice(x, axis, 0, count); });
}

/// Calls `step(begin, end, last, memory)` for the packed rows of each time step, with only the
/// sentences that are still running. Returns the features of all steps, packed.
Tensor unroll(const Seq2Seq::Encoded& encoded, const Lengths& lengths, const Packing& packing,
              const auto& step) {
  if (!std::ranges::is_sorted(lengths, std::greater{})) {
    fail("seq2seq: a batch must be sorted by falling target length, as PairBatch::of does");
  }
  const std::vector<Index>& starts = packing.starts();
  auto [running, last] = encoded;
  std::vector<Tensor> features;
  for (std::size_t t = 0; t + 1 < starts.size(); ++t) {
    if (const Index rows = starts[t + 1] - starts[t]; rows < last.features.size(0)) {
      last = {first_rows(last.state, 1, rows), first_rows(last.features, 0, rows), {}};
      running = first_rows(encoded.memory, 0, rows);
    }
    last = step(starts[t], starts[t + 1], last, running);
    features.push_back(last.features);
  }
  return cat(features);
}

}  // namespace

Index Seq2SeqConfig::encoder_hidden() const {
  if (attention == nn::Score::dot && context() != hidden) {
    fail("seq2seq: dot scores need queries and values of one width, so the encoder cannot be wide");
  }
  if (bidirectional && context() % 2 != 0) {
    fail("seq2seq: hidden must be even for a bidirectional encoder, not ", hidden);
  }
  return bidirectional ? context() / 2 : context();
}

Seq2Seq::Seq2Seq(const Seq2SeqConfig& c, Vocabulary source_words, Vocabulary target_words,
                 Subwords pieces)
    : config(c),
      source_vocabulary(with_marks(std::move(source_words))),
      target_vocabulary(with_marks(std::move(target_words))),
      subwords(std::move(pieces)),
      source_embedding(source_vocabulary.size(), c.embed, {.padding = pad_id}),
      target_embedding(target_vocabulary.size(), c.embed, {.padding = pad_id}),
      encoder(c.cell, c.embed, c.encoder_hidden(),
              {.layers = c.layers, .bidirectional = c.bidirectional, .dropout = c.dropout}),
      decoder(c.cell, c.decoder_inputs(), c.hidden, {.layers = c.layers, .dropout = c.dropout}),
      attention(c.attention, c.hidden, {.values = c.context(), .outputs = c.features()}),
      embed_dropout(c.embed_dropout.value_or(c.dropout)),
      context_dropout(c.context_dropout),
      dropout(c.dropout),
      output(c.features(), target_vocabulary.size()) {
  if (c.conditional()) {
    conditional = {{c.cell, c.context(), c.hidden, {.layers = c.layers, .dropout = c.dropout}},
                   {c.embed, c.features()}};
  }
  if (c.conditional() || c.context() != c.hidden) bridge.emplace(c.context(), c.hidden);
  if (c.layer_norm) {
    context_norm.emplace(c.context());
    output_norm.emplace(c.features());
  }
  if (c.tie == Tie::none) return;

  for (const Parameter* table : {&source_embedding.weight, &target_embedding.weight}) {
    table->assign(table->detach() / tied_scale(*table));
  }
  output.weight.tie(target_embedding.weight);
  if (c.tie == Tie::all) {
    if (source_vocabulary.symbols() != target_vocabulary.symbols()) {
      fail("seq2seq: to tie all embeddings, both sides must have the same vocabulary");
    }
    source_embedding.weight.tie(target_embedding.weight);
  }
}

Pairs Seq2Seq::split(Pairs pairs) const {
  check_lengths(pairs);
  if (subwords) check_characters(pairs);
  pairs.source = subwords.split(std::move(pairs.source), source_vocabulary);
  pairs.target = subwords.split(std::move(pairs.target), target_vocabulary);
  return pairs;
}

Tensor Seq2Seq::embed(const nn::LookupTable& table, const Tensor& ids) const {
  return config.tie == Tie::none ? table(ids) : table(ids) * tied_scale(table.weight);
}

Seq2Seq::Encoded Seq2Seq::encode(const Padded& source) const {
  const auto [values, last] =
      encoder(embed_dropout(embed(source_embedding, source.ids)), source.lengths);
  const Memory memory = attention.remember(
      context_dropout(context_norm ? (*context_norm)(values) : values), source.lengths);
  return {
      memory,
      {first_state(last, memory), zeros({values.size(1), config.features()}, like(values)), {}}};
}

RecurrentState Seq2Seq::first_state(const RecurrentState& encoders_last,
                                    const Memory& memory) const {
  if (bridge) {
    const Tensor h = tanh((*bridge)(memory.mean()));
    return {stack(std::vector(config.layers, h))};
  }
  return map_tensors(encoders_last, [this](const Tensor& part) {
    if (!config.bidirectional) return part;
    const Index end = part.size(0);
    return cat({slice(part, 0, 0, end, 2), slice(part, 0, 1, end, 2)}, -1);
  });
}

Seq2Seq::Decoding Seq2Seq::advance(const Tensor& words, const Decoding& last,
                                   const Memory& memory) const {
  const Tensor x =
      config.input_feeding ? cat({words, copy_to(words.device(), last.features)}, 1) : words;
  RecurrentResult now = decoder.step(x, last.state);
  const Index sentences = memory.values.size(0);
  const auto [found, weights] = attention.look(
      x.size(0) == sentences ? now.output : reshape(now.output, {-1, sentences, config.hidden}),
      memory);
  const Tensor context = flatten(found, 0, -2);
  if (conditional) now = conditional->decoder.step(context, now.state);
  return {std::move(now.state), cat({context, now.output}, 1), flatten(weights, 0, -2)};
}

Tensor Seq2Seq::read_out(const Tensor& context_and_state, const Tensor& words) const {
  Tensor x = attention.combine(context_and_state);
  if (conditional) x += conditional->word(words);
  return dropout(tanh(output_norm ? (*output_norm)(x) : x));
}

Seq2Seq::Decoding Seq2Seq::step(const Tensor& ids, const Decoding& last,
                                const Memory& memory) const {
  const Tensor words = embed_dropout(embed(target_embedding, ids));
  Decoding next = advance(words, last, memory);
  next.features = read_out(next.features, words);
  return next;
}

Tensor Seq2Seq::forward(const PairBatch& batch) const {
  const Encoded encoded = encode(batch.source);
  const auto& [ids, lengths] = batch.inputs;
  const Tensor embedded = embed(target_embedding, ids);
  const Packing packing(ids.size(0), lengths, embedded.device());
  if (decodes_at_once()) {
    const Tensor queries = decoder(embed_dropout(embedded), lengths, encoded.start.state).output;
    const Tensor contexts = attention.look(queries, encoded.memory).output;
    return output(read_out(packing.pack(cat({contexts, queries}, -1)), {}));
  }

  const Tensor words = embed_dropout(packing.pack(embedded));
  const Tensor results = unroll(encoded, lengths, packing,
                                [&](Index begin, Index end, const auto& last, const auto& memory) {
                                  const Tensor these = slice(words, 0, begin, end);
                                  Decoding next = advance(these, last, memory);
                                  if (config.input_feeding)
                                    next.features = read_out(next.features, these);
                                  return next;
                                });
  return output(config.input_feeding ? results : read_out(results, words));
}

Tensor Seq2Seq::free_running(const PairBatch& batch) const {
  const auto& [ids, lengths] = batch.inputs;
  Tensor chosen = ids[0];
  const auto own_step = [&](Index begin, Index end, const Decoding& last, const Memory& memory) {
    Decoding next = step(slice(chosen, 0, 0, end - begin), last, memory);
    const NoGrad no_grad;
    chosen = argmax(output(next.features));
    return next;
  };
  const Packing packing(ids.size(0), lengths, Device::cpu());
  return output(unroll(encode(batch.source), lengths, packing, own_step));
}

}  // namespace ferry::models
