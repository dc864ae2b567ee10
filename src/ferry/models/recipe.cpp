#include <ferry/core/limits.h>
#include <ferry/models/beam_search.h>
#include <ferry/models/outline.h>
#include <ferry/models/recipe.h>

namespace ferry::models {
namespace {

constexpr double usual_valid_fraction = 0.05;
constexpr Index most_held_out_pairs = 1000;

template <class Preset>
const Preset& preset_of(const Recipe& recipe, const std::vector<Preset>& presets) {
  if (recipe.preset.empty()) return presets.front();
  const auto found = std::ranges::find(presets, recipe.preset, &Preset::name);
  if (found == presets.end()) fail("train: this model has no preset '", recipe.preset, "'");
  return *found;
}

template <class T, class Choice>
void take(T& value, const std::optional<Choice>& choice) {
  if (!choice) return;
  const Choice& chosen = *choice;
  value = chosen;
}

TrainOptions with_choices(TrainOptions options, const Recipe& recipe) {
  take(options.lr, recipe.lr);
  take(options.clip, recipe.clip);
  if (recipe.steps) options.epochs = 0;
  take(options.epochs, recipe.epochs);
  take(options.steps, recipe.steps);
  options.seed = recipe.seed;
  take(options.warmup, recipe.warmup);
  take(options.decay, recipe.decay);
  take(options.weight_decay, recipe.weight_decay);
  take(options.accumulate, recipe.accumulate);
  take(options.average, recipe.average);
  take(options.keep_best, recipe.keep_best);
  take(options.valid_bleu, recipe.valid_bleu);
  take(options.valid_beam, recipe.valid_beam);
  take(options.patience, recipe.patience);
  return options;
}

[[noreturn]] void refuse_change(std::string_view flag, const Recipe& recipe) {
  fail("--", flag, " differs from the model in ", recipe.init.string(),
       ", and --init keeps a model's shape");
}

template <class Config>
Config with_choices(Config config, const Recipe& recipe) {
  const auto choose = [&recipe]<class T>(std::string_view flag, T& value,
                                         const std::optional<T>& choice) {
    if (choice && *choice != value && !recipe.init.empty()) refuse_change(flag, recipe);
    take(value, choice);
  };
  // So that `dropout = 0` turns all of it off, whatever the preset.
  const auto choose_rate = [&recipe](auto& rate, const std::optional<double>& choice) {
    if (rate > 0 && recipe.dropout == 0) rate = 0;
    take(rate, choice);
  };
  choose("cell", config.cell, recipe.cell);
  choose("layers", config.layers, recipe.layers);
  choose("embed", config.embed, recipe.embed);
  choose("hidden", config.hidden, recipe.hidden);
  if constexpr (std::same_as<Config, Seq2SeqConfig>) {
    choose("attention", config.attention, recipe.attention);
    choose("bidirectional", config.bidirectional, recipe.bidirectional);
    choose("input-feeding", config.input_feeding, recipe.input_feeding);
    choose("decoder", config.decoder, recipe.decoder);
    choose("wide-encoder", config.wide_encoder, recipe.wide_encoder);
    choose("layer-norm", config.layer_norm, recipe.layer_norm);
    choose("tie", config.tie, recipe.tie);
    if (config.attention == nn::Score::dot && !recipe.wide_encoder && recipe.init.empty()) {
      config.wide_encoder = false;  // dot scores need one width
    }
    choose_rate(config.context_dropout, recipe.context_dropout);
  } else {
    choose_rate(config.weight_dropout, recipe.weight_dropout);
  }
  choose_rate(config.embed_dropout, recipe.embed_dropout);
  take(config.dropout, recipe.dropout);
  return config;
}

double valid_fraction(const Recipe& recipe) {
  const double fraction = recipe.valid_fraction.value_or(usual_valid_fraction);
  if (!(fraction > 0 && fraction < 1)) {
    fail("train: the share to hold out must be between 0 and 1, not ", fraction);
  }
  return fraction;
}

/// By dividing, so that a tenth or a twentieth of a round number is exact.
double share_of(Index count, double fraction) {
  return static_cast<double>(count) / (1 / fraction);
}

/// `known`, and after it those of `symbols` that it lacks. They are named if a model is fine-tuned.
Vocabulary extended(Vocabulary known, const std::vector<std::string>& symbols, const Recipe& recipe,
                    std::string_view kind, std::vector<std::string>& notes) {
  const Index old_size = known.size();
  for (const std::string& symbol : symbols) known.add(symbol);
  if (recipe.init.empty() || known.size() == old_size) return known;

  constexpr Index most_named = 30;
  const Index added = known.size() - old_size;
  std::string note =
      text_of(recipe.init.string(), " lacks ", added, " of the ", kind, "; they are added:");
  for (const std::string& symbol :
       known.symbols() | std::views::drop(old_size) | std::views::take(most_named)) {
    note += ' ' + (kind == "characters" ? describe_character(symbol) : symbol);
  }
  notes.push_back(added > most_named ? note + " ..." : note);
  return known;
}

/// Gives `model` the weights and ties of `earlier`. Only the rows of new symbols stay as they are.
template <class Net>
void inherit(Net& model, const Net& earlier) {
  std::map<std::string, Tensor> old;
  for (const auto& [name, tensor] : state_dict(earlier)) old[name] = tensor;
  std::map<const void*, const Parameter*> heirs;
  traverse(model, [&](std::same_as<Parameter> auto& parameter, const Path& path) -> void {
    if (!parameter.defined()) return;
    const Tensor& weights = old.at(path.dotted());
    slice(parameter.detach(), 0, 0, weights.size(0)).assign(weights.detach());
    const auto [heir, is_first] = heirs.emplace(weights.identity(), &parameter);
    if (!is_first) parameter.tie(*heir->second);
  });
}

/// A model is built on the host. Training there adds its gradients and Adam's two moments.
void check_model_fits(const Recipe& recipe, Index parameters) {
  const double copies = recipe.device.is_host() ? 4 : 1;
  limits::check_memory(static_cast<double>(parameters) * copies * sizeof(float),
                       text_of("training a model of ", parameters, " parameters"));
}

template <class Net, class... Vocabularies>
Net build(const Recipe& recipe, const decltype(Net::config)& config,
          const std::optional<Net>& earlier, Vocabularies... vocabularies) {
  const ScopedStream weights({recipe.seed});
  Net model(config, std::move(vocabularies)...);
  if (earlier) inherit(model, *earlier);
  model.to(recipe.device);
  return model;
}

/// A model that starts with these as its output bias need not learn how common each word is. If it
/// must, its quickest way is a constant context: attention then locks on to the source's end mark
/// within a few steps, and often never lets go.
Tensor log_frequencies(const Sentences& sentences, const Vocabulary& vocabulary) {
  std::vector<double> counts(vocabulary.size(), 1);
  counts[end_id] += sentences.size();
  const std::vector<Index> uses = sentences.counts();
  for (Id id = 0; id < std::ssize(uses); ++id)
    counts[vocabulary.word_id(sentences.words()[id])] += uses[id];
  return log_softmax(log(tensor(counts)));
}

/// Leaves out the pairs with an empty side, and holds some out if there is no `validation`.
void divide(const Recipe& recipe, Pairs& training, std::optional<Pairs>& validation,
            std::vector<std::string>& notes) {
  std::vector<Index> rows = positions(training.size());
  const auto is_half = [&](Index row) {
    return training.source[row].empty() != training.target[row].empty();
  };
  if (const auto half = std::ranges::find_if(rows, is_half); half != rows.end()) {
    notes.push_back(text_of("left out ", std::ranges::count_if(rows, is_half),
                            " pairs with an empty side, the first at line ", training.lines[*half],
                            " of ", training.name));
  }
  std::erase_if(rows, [&](Index row) { return is_half(row) || training.source[row].empty(); });
  if (const Index needed = validation ? 1 : 2; std::ssize(rows) < needed) {
    fail("there are ", rows.size(), " sentence pairs in ", training.name,
         ", but training needs at least ", needed);
  }
  if (!validation) {
    std::ranges::shuffle(rows, Generator{~recipe.seed});
    const auto share = static_cast<Index>(share_of(std::ssize(rows), valid_fraction(recipe)));
    const Index held = std::clamp<Index>(
        share, 1, recipe.valid_fraction ? std::ssize(rows) - 1 : most_held_out_pairs);
    validation = training.select(std::span(rows).last(held));
    rows.resize(rows.size() - held);
  }
  if (std::ssize(rows) < training.size()) training = training.select(rows);
}

Subwords subwords_for(const Recipe& recipe, const PairPreset& preset, const Pairs& training,
                      const Pairs& validation, const std::optional<Seq2Seq>& earlier,
                      std::vector<std::string>& notes) {
  const Index count = recipe.subwords.value_or(preset.subwords);
  if (earlier && recipe.subwords && (count == 0) != !earlier->subwords) {
    refuse_change("subwords", recipe);
  }
  if (earlier ? !earlier->subwords : count == 0) return {};
  for (const Pairs* pairs : {&training, &validation}) {
    check_lengths(*pairs);
    check_characters(*pairs);
  }
  const Subwords& given = earlier ? earlier->subwords : recipe.learned_subwords;
  if (given && recipe.subwords && count != given.size()) {
    notes.push_back(text_of("the model keeps its ", given.size(), " subwords"));
  }
  return given ? given : Subwords::learn(training, count);
}

Seq2Seq model_for(const Recipe& recipe, const PairPreset& preset, const Pairs& training,
                  const Pairs& validation, std::vector<std::string>& notes) {
  const auto earlier =
      recipe.init.empty() ? std::nullopt : std::optional(load_seq2seq(recipe.init));
  const Seq2SeqConfig config = with_choices(earlier ? earlier->config : preset.model, recipe);
  // With no words yet, so that a refusal need not wait for subwords to be learned.
  check_model_fits(recipe, count_parameters(config, Vocabulary::marks(), Vocabulary::marks()));
  const Subwords subwords = subwords_for(recipe, preset, training, validation, earlier, notes);
  const Index min_count = std::max<Index>(1, recipe.min_count.value_or(preset.min_count));
  const auto words = [&](Vocabulary known, const Sentences& side, std::string_view name) {
    const std::string kind = text_of(name, subwords ? " subwords" : " words");
    known = extended(std::move(known), subwords.symbols_for(side, min_count), recipe, kind, notes);
    if (known.size() == mark_count) {
      fail("none of the ", kind, " in ", training.name, " occurs ", min_count,
           " times; lower --min-count, or use --subwords if words have no spaces between them");
    }
    return known;
  };
  Vocabulary source = earlier ? earlier->source_vocabulary : Vocabulary::marks();
  Vocabulary target = earlier ? earlier->target_vocabulary : Vocabulary::marks();
  source = words(std::move(source), training.source, "source");
  target = words(config.tie == Tie::all ? source : target, training.target, "target");
  if (config.tie == Tie::all) source = target;

  check_model_fits(recipe, count_parameters(config, source, target));
  Seq2Seq model = build(recipe, config, earlier, std::move(source), std::move(target), subwords);
  if (!earlier) {
    const Vocabulary& symbols = model.target_vocabulary;
    model.output.bias.assign(log_frequencies(subwords.split(training.target, symbols), symbols));
  }
  return model;
}

/// Now, and not after the first epoch. It counts characters, since there are no subwords yet.
void check_valid_beam(Index beam, const Pairs& validation) {
  limits::check(beam, limits::beam, "train: the beam");
  for (Index row = 0; const Index characters : validation.source.characters()) {
    limits::check(beam * characters, limits::beam_tokens, validation.name, ", line ",
                  validation.line_of(row++), ": the beam times the number of characters");
  }
}

/// Little data gets smaller batches, or it would get too few updates.
Index fitted_batch(Index usual, Index sequences, Index fewest_batches) {
  constexpr Index smallest = 4;
  if (fewest_batches == 0) return usual;
  return std::min(usual, std::max(smallest, sequences / fewest_batches));
}

/// A limit that is given alone replaces both of the preset's.
BatchLimits batch_limits(const Recipe& recipe, const PairPreset& preset, Index pairs) {
  BatchLimits limits = recipe.batch || recipe.max_tokens ? BatchLimits{} : preset.batch;
  limits.sentences = fitted_batch(limits.sentences, pairs, preset.fewest_batches);
  take(limits.sentences, recipe.batch);
  limits::check(limits.sentences, limits::batch, "train: the batch");
  if (limits.tokens == 0) limits.tokens = checked_count({limits.sentences, long_sentence});
  take(limits.tokens, recipe.max_tokens);
  return limits;
}

}  // namespace

Subwords subwords_of_run(const std::filesystem::path& folder) {
  const std::filesystem::path checkpoint = folder / RunFolder::checkpoint_file;
  if (std::error_code ignored; !std::filesystem::exists(checkpoint, ignored)) return {};
  if (RunFolder::is_unstarted(folder)) return {};
  const Model model = load_model(checkpoint);
  const auto* translator = std::get_if<Seq2Seq>(&model);
  return translator ? translator->subwords : Subwords();
}

Job prepare(const Recipe& recipe, Text training, std::optional<Text> validation) {
  const TextPreset& preset = preset_of(recipe, text_presets());
  Job job{nullptr, with_choices(preset.training, recipe), {}};
  if (training.size() == 0) fail(training.name, " is empty");
  if (!validation) {
    const double fraction = valid_fraction(recipe);
    const auto held = static_cast<Index>(std::ceil(share_of(training.size(), fraction)));
    validation = training.split_off(std::max<Index>(2, held));
    training.name = text_of("the first ", 100 * (1 - fraction), "% of ", training.name);
  }

  std::vector<std::string> characters = training.characters.symbols();
  characters.append_range(validation->characters.symbols());
  std::ranges::sort(characters);
  const auto earlier =
      recipe.init.empty() ? std::nullopt : std::optional(load_char_rnn(recipe.init));
  const CharConfig config = with_choices(earlier ? earlier->config : preset.model, recipe);
  Vocabulary vocabulary = extended(earlier ? earlier->vocabulary : Vocabulary(), characters, recipe,
                                   "characters", job.notes);
  check_model_fits(recipe, count_parameters(config, vocabulary));
  CharRnn model = build(recipe, config, earlier, std::move(vocabulary));
  job.notes.push_back(text_of("char-rnn on ", recipe.device, ": ", model.parameter_count(),
                              " parameters, ", model.vocabulary.size(), " symbols; ",
                              training.size(), " characters to train on, ", validation->size(),
                              " to validate"));
  const Index seq_len = recipe.seq_len.value_or(preset.seq_len);
  const Index sequences = training.size() / std::max<Index>(seq_len, 1);
  const Index batch =
      recipe.batch.value_or(fitted_batch(preset.batch, sequences, preset.fewest_batches));
  job.task =
      make_task(std::move(model), std::move(training), std::move(*validation), batch, seq_len);
  return job;
}

Job prepare(const Recipe& recipe, Pairs training, std::optional<Pairs> validation) {
  const PairPreset& preset = preset_of(recipe, pair_presets());
  Job job{nullptr, with_choices(preset.training, recipe), {}};
  divide(recipe, training, validation, job.notes);
  if (job.options.valid_bleu || job.options.keep_best == Criterion::bleu) {
    check_valid_beam(job.options.valid_beam, *validation);
  }
  Seq2Seq model = model_for(recipe, preset, training, *validation, job.notes);
  job.notes.push_back(text_of("seq2seq on ", recipe.device, ": ", model.parameter_count(),
                              " parameters, ", model.source_vocabulary.size(), " source and ",
                              model.target_vocabulary.size(), " target symbols; ", training.size(),
                              " pairs to train on, ", validation->size(), " to validate"));
  PairObjective objective = preset.objective;
  take(objective.label_smoothing, recipe.label_smoothing);
  take(objective.teacher_forcing, recipe.teacher_forcing);
  const BatchLimits limits = batch_limits(recipe, preset, training.size());
  job.task =
      make_task(std::move(model), std::move(training), std::move(*validation), limits, objective);
  return job;
}

}  // namespace ferry::models
