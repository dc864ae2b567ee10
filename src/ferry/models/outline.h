// A bundled model's sizes, known before any memory is taken for it.
#pragma once

#include <ferry/core/limits.h>
#include <ferry/models/char_rnn.h>
#include <ferry/models/seq2seq.h>

#include <map>

namespace ferry::models {

/// The model with all its parameters, but at the smallest widths. `shapes_of` gives their real
/// ones.
template <class Net, class Config, class... Vocabularies>
Net outline(const Config& config, Vocabularies... vocabularies) {
  limits::check(config.layers, limits::layers, "the number of layers");
  limits::check(config.embed, limits::width, "the width 'embed'");
  limits::check(config.hidden, limits::width, "the width 'hidden'");
  Config narrow = config;
  narrow.embed = narrow.hidden = 2;
  const ScopedStream unused_weights({});
  Net model(narrow, std::move(vocabularies)...);
  model.config = config;
  return model;
}

using Shapes = std::map<std::string, Shape>;

/// By name, for every parameter that such a model may have.
Shapes shapes_of(const CharRnn& model);
Shapes shapes_of(const Seq2Seq& model);

/// How many parameters such a model would have, without building it. Throws if a size is over its
/// limit.
Index count_parameters(const CharConfig& config, const Vocabulary& characters);
Index count_parameters(const Seq2SeqConfig& config, const Vocabulary& source,
                       const Vocabulary& target);

}  // namespace ferry::models
