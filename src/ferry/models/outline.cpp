#include <ferry/models/outline.h>

#include <set>

namespace ferry::models {
namespace {

void add_recurrent(Shapes& shapes, std::string_view name, const auto& config, Index inputs,
                   Index hidden, Index directions) {
  const Index gates = gate_count(config.cell) * hidden;
  for (Index i = 0; i < config.layers * directions; ++i) {
    const auto part = [&](std::string_view kind) {
      return text_of(name, '.', kind, "_l", i / directions, i % directions == 1 ? "_reverse" : "");
    };
    shapes[part("weight_ih")] = {gates, i < directions ? inputs : directions * hidden};
    shapes[part("weight_hh")] = {gates, hidden};
    shapes[part("bias_ih")] = shapes[part("bias_hh")] = {gates};
  }
}

Index parameters_of(const auto& outlined) {
  const Shapes shapes = shapes_of(outlined);
  std::set<const void*> counted;
  Index count = 0;
  for (const auto& [name, tensor] : state_dict(outlined)) {
    if (counted.insert(tensor.identity()).second) count += shapes.at(name).count();
  }
  return count;
}

}  // namespace

Shapes shapes_of(const CharRnn& model) {
  const CharConfig& c = model.config;
  const Index size = model.vocabulary.size();
  Shapes shapes{{"embedding.weight", {size, c.embed}},
                {"output.weight", {size, c.hidden}},
                {"output.bias", {size}}};
  add_recurrent(shapes, "rnn", c, c.embed, c.hidden, 1);
  return shapes;
}

Shapes shapes_of(const Seq2Seq& model) {
  const Seq2SeqConfig& c = model.config;
  const Index size = model.target_vocabulary.size();
  const Index query = c.attention == nn::Score::general ? c.context() : c.hidden;
  Shapes shapes{{"source_embedding.weight", {model.source_vocabulary.size(), c.embed}},
                {"target_embedding.weight", {size, c.embed}},
                {"attention.query.weight", {query, c.hidden}},
                {"attention.key.weight", {c.hidden, c.context()}},
                {"attention.score.weight", {1, c.hidden}},
                {"attention.combine.weight", {c.features(), c.context() + c.hidden}},
                {"output.weight", {size, c.features()}},
                {"output.bias", {size}},
                {"conditional.word.weight", {c.features(), c.embed}},
                {"conditional.word.bias", {c.features()}},
                {"bridge.weight", {c.hidden, c.context()}},
                {"bridge.bias", {c.hidden}}};
  shapes["context_norm.weight"] = shapes["context_norm.bias"] = {c.context()};
  shapes["output_norm.weight"] = shapes["output_norm.bias"] = {c.features()};
  add_recurrent(shapes, "conditional.decoder", c, c.context(), c.hidden, 1);
  add_recurrent(shapes, "encoder", c, c.embed, c.encoder_hidden(), c.bidirectional ? 2 : 1);
  add_recurrent(shapes, "decoder", c, c.decoder_inputs(), c.hidden, 1);
  return shapes;
}

Index count_parameters(const CharConfig& config, const Vocabulary& characters) {
  return parameters_of(outline<CharRnn>(config, characters));
}

Index count_parameters(const Seq2SeqConfig& config, const Vocabulary& source,
                       const Vocabulary& target) {
  return parameters_of(outline<Seq2Seq>(config, source, target));
}

}  // namespace ferry::models
