#include <ferry/models/recipe.h>

namespace ferry::models {
namespace {

constexpr Index held_out_share = 20;  // one in this many
constexpr Index most_held_out_pairs = 1000;

struct Preset {
  double lr, clip;
  struct {
    CharConfig config;
    Index batch, seq_len, epochs;
  } char_rnn;
  struct {
    Seq2SeqConfig config;
    Index batch, min_count, epochs;
  } seq2seq;
};

const std::map<std::string, Preset>& presets() {
  static const std::map<std::string, Preset> all{
      {"reference",
       {.lr = 2e-3,
        .clip = 5,
        .char_rnn = {{Cell::lstm, 2, 64, 128, 0}, 50, 50, 20},
        .seq2seq = {{Cell::lstm, 1, 256, 256, true, nn::Score::general, true, 0.3}, 64, 2, 10}}}};
  return all;
}

const Preset& preset_of(const Recipe& recipe) {
  const auto found = presets().find(recipe.preset);
  if (found == presets().end()) fail("train: there is no preset '", recipe.preset, "'");
  return found->second;
}

TrainOptions train_options(const Recipe& recipe, Index preset_epochs) {
  const Preset& preset = preset_of(recipe);
  return {.lr = recipe.lr.value_or(preset.lr),
          .clip = recipe.clip.value_or(preset.clip),
          .epochs = recipe.epochs.value_or(recipe.steps ? 0 : preset_epochs),
          .steps = recipe.steps.value_or(0),
          .seed = recipe.seed};
}

template <class Config>
Config with_choices(Config config, const Recipe& recipe) {
  const auto choose = [&recipe]<class T>(std::string_view flag, T& value,
                                         const std::optional<T>& choice) {
    if (choice && *choice != value && !recipe.init.empty()) {
      fail("--", flag, " differs from the model in ", recipe.init.string(),
           ", and --init keeps a model's shape");
    }
    value = choice.value_or(value);
  };
  choose("cell", config.cell, recipe.cell);
  choose("layers", config.layers, recipe.layers);
  choose("embed", config.embed, recipe.embed);
  choose("hidden", config.hidden, recipe.hidden);
  if constexpr (std::same_as<Config, Seq2SeqConfig>) {
    choose("attention", config.attention, recipe.attention);
    choose("bidirectional", config.bidirectional, recipe.bidirectional);
    choose("input-feeding", config.input_feeding, recipe.input_feeding);
  }
  config.dropout = recipe.dropout.value_or(config.dropout);
  return config;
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

template <class Net, class... Vocabularies>
Net build(const Recipe& recipe, const decltype(Net::config)& preset,
          const std::optional<Net>& earlier, Vocabularies... vocabularies) {
  const ScopedStream weights({recipe.seed});
  Net model(with_choices(earlier ? earlier->config : preset, recipe), std::move(vocabularies)...);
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

}  // namespace

std::vector<std::string> preset_names() {
  const auto names = presets() | std::views::keys;
  return {names.begin(), names.end()};
}

Job prepare(const Recipe& recipe, Text training, std::optional<Text> validation) {
  const auto& preset = preset_of(recipe).char_rnn;
  Job job{nullptr, train_options(recipe, preset.epochs), {}};
  if (training.size() == 0) fail(training.name, " is empty");
  if (!validation) {
    validation = training.split_off(std::max<Index>(2, (training.size() - 1) / held_out_share + 1));
    training.name = "the first 95% of " + training.name;
  }

  std::vector<std::string> characters = training.characters.symbols();
  std::ranges::copy(validation->characters.symbols(), std::back_inserter(characters));
  std::ranges::sort(characters);
  const auto earlier =
      recipe.init.empty() ? std::nullopt : std::optional(load_char_rnn(recipe.init));
  CharRnn model = build(recipe, preset.config, earlier,
                        extended(earlier ? earlier->vocabulary : Vocabulary(), characters, recipe,
                                 "characters", job.notes));
  job.notes.push_back(text_of("char-rnn on ", recipe.device, ": ", model.parameter_count(),
                              " parameters, ", model.vocabulary.size(), " symbols; ",
                              training.size(), " characters to train on, ", validation->size(),
                              " to validate"));
  job.task =
      make_task(std::move(model), std::move(training), std::move(*validation),
                recipe.batch.value_or(preset.batch), recipe.seq_len.value_or(preset.seq_len));
  return job;
}

Job prepare(const Recipe& recipe, Pairs training, std::optional<Pairs> validation) {
  const auto& preset = preset_of(recipe).seq2seq;
  Job job{nullptr, train_options(recipe, preset.epochs), {}};

  std::vector<Index> rows = positions(training.size());
  const auto is_half = [&](Index row) {
    return training.source[row].empty() != training.target[row].empty();
  };
  if (const auto half = std::ranges::find_if(rows, is_half); half != rows.end()) {
    job.notes.push_back(text_of("left out ", std::ranges::count_if(rows, is_half),
                                " pairs with an empty side, the first at line ",
                                training.lines[*half], " of ", training.name));
  }
  std::erase_if(rows, [&](Index row) { return is_half(row) || training.source[row].empty(); });
  if (const Index needed = validation ? 1 : 2; std::ssize(rows) < needed) {
    fail("there are ", rows.size(), " sentence pairs in ", training.name,
         ", but training needs at least ", needed);
  }
  if (!validation) {
    std::ranges::shuffle(rows, Generator{~recipe.seed});
    const Index held = std::clamp<Index>(std::ssize(rows) / held_out_share, 1, most_held_out_pairs);
    validation = training.select(std::span(rows).last(held));
    rows.resize(rows.size() - held);
  }
  if (std::ssize(rows) < training.size()) training = training.select(rows);

  const Index min_count = std::max<Index>(1, recipe.min_count.value_or(preset.min_count));
  const auto earlier =
      recipe.init.empty() ? std::nullopt : std::optional(load_seq2seq(recipe.init));
  const auto words = [&](Vocabulary Seq2Seq::* known, const Sentences& side,
                         std::string_view kind) {
    Vocabulary vocabulary = extended(earlier ? *earlier.*known : Vocabulary::marks(),
                                     side.frequent_words(min_count), recipe, kind, job.notes);
    if (vocabulary.size() == mark_count) {
      fail("none of the ", kind, " in ", training.name, " occurs ", min_count,
           " times; lower --min-count, and see that words have spaces between them");
    }
    return vocabulary;
  };
  Vocabulary source_words = words(&Seq2Seq::source_vocabulary, training.source, "source words");
  Vocabulary target_words = words(&Seq2Seq::target_vocabulary, training.target, "target words");
  Seq2Seq model =
      build(recipe, preset.config, earlier, std::move(source_words), std::move(target_words));
  if (!earlier) model.output.bias.assign(log_frequencies(training.target, model.target_vocabulary));
  job.notes.push_back(text_of("seq2seq on ", recipe.device, ": ", model.parameter_count(),
                              " parameters, ", model.source_vocabulary.size(), " source and ",
                              model.target_vocabulary.size(), " target symbols; ", training.size(),
                              " pairs to train on, ", validation->size(), " to validate"));
  const Index batch = recipe.batch.value_or(recipe.max_tokens ? 0 : preset.batch);
  const Index tokens = recipe.max_tokens.value_or(checked_count({batch, long_sentence}));
  job.task =
      make_task(std::move(model), std::move(training), std::move(*validation), {batch, tokens});
  return job;
}

}  // namespace ferry::models
