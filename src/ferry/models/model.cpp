#include <ferry/models/model.h>
#include <ferry/models/run_folder.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace ferry::models {
namespace {

using Json = nlohmann::ordered_json;
using Shapes = std::map<std::string, Shape>;

constexpr Index largest_size = Index{1} << 30;  // so that a sum of a few cannot overflow

constexpr std::string_view kind_of(const CharRnn*) { return "char-rnn"; }
constexpr std::string_view kind_of(const Seq2Seq*) { return "seq2seq"; }

const auto& names_of(Cell) { return cell_names(); }
const auto& names_of(nn::Score) { return attention_names(); }

template <class T>
concept Setting = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class Config>
Json to_json(const Config& config) {
  Json json;
  traverse(config, [&]<Setting T>(const T& value, const Path& path) -> void {
    if constexpr (std::is_enum_v<T>) {
      for (const auto& [name, named] : names_of(value)) {
        if (named == value) json[path.dotted()] = name;
      }
    } else {
      json[path.dotted()] = value;
    }
  });
  return json;
}

template <Setting T>
std::optional<T> setting_from(const Json& json) {
  if constexpr (std::is_enum_v<T>) {
    const auto& names = names_of(T{});
    if (json.is_string() && names.contains(json)) return names.at(json);
  } else if constexpr (std::same_as<T, bool>) {
    if (json.is_boolean()) return json.get<T>();
  } else if constexpr (std::integral<T>) {
    if (json.is_number_integer() && json >= 1 && json <= largest_size) return json.get<T>();
  } else {
    if (json.is_number() && json >= 0 && json <= 1) return json.get<T>();
  }
  return {};
}

const Json& member(const Json& object, const char* key) {
  if (!object.contains(key)) fail("its description has no '", key, "'");
  return object[key];
}

template <class Config>
Config config_from(const Json& about) {
  const Json& json = member(about, "config");
  Config config;
  traverse(config, [&]<Setting T>(T& value, const Path& path) -> void {
    const std::string name = path.dotted();
    const Json& given = member(json, name.c_str());
    const auto setting = setting_from<T>(given);
    if (!setting) fail("its config cannot have ", name, " = ", given.dump());
    value = *setting;
  });
  return config;
}

Vocabulary vocabulary_from(const Json& about, const std::string& key,
                           bool (*is_symbol)(std::string_view), std::string_view symbol_kind) {
  const Json& list = member(about, key.c_str());
  if (!list.is_array() || list.empty()) fail("its ", key, " is not a list of symbols");
  for (const Json& symbol : list) {
    if (!symbol.is_string() || !is_symbol(symbol.get_ref<const std::string&>())) {
      fail("its ", key, " has ", symbol.dump(), ", which is not one ", symbol_kind);
    }
  }
  return Vocabulary(list.get<std::vector<std::string>>());
}

bool is_character(std::string_view text) { return !take_character(text).empty() && text.empty(); }
bool is_word(std::string_view text) {
  return !text.empty() && text.find_first_of("\n\r") == text.npos;
}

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
  Shapes shapes{{"source_embedding.weight", {model.source_vocabulary.size(), c.embed}},
                {"target_embedding.weight", {size, c.embed}},
                {"attention.query.weight", {c.hidden, c.hidden}},
                {"attention.key.weight", {c.hidden, c.hidden}},
                {"attention.score.weight", {1, c.hidden}},
                {"attention.combine.weight", {c.hidden, 2 * c.hidden}},
                {"output.weight", {size, c.hidden}},
                {"output.bias", {size}}};
  add_recurrent(shapes, "encoder", c, c.embed, c.encoder_hidden(), c.bidirectional ? 2 : 1);
  add_recurrent(shapes, "decoder", c, c.decoder_inputs(), c.hidden, 1);
  return shapes;
}

/// The model is built at the smallest widths and then given the archive's tensors, so a file that
/// lies costs no memory, and an honest one costs neither random numbers nor a copy.
template <class Net, class Config, class... Vocabularies>
Net assemble(Archive& archive, const Config& config, Vocabularies... vocabularies) {
  if (config.layers > std::ssize(archive.tensors)) {
    fail("its config claims ", config.layers, " layers, but it has too few tensors for that");
  }
  Config narrow = config;
  narrow.embed = narrow.hidden = 2;
  const ScopedStream unused_weights({});
  Net model(narrow, std::move(vocabularies)...);
  model.config = config;

  const Shapes shapes = shapes_of(model);
  std::map<const void*, const Parameter*> owners;
  std::map<std::string, Tensor> unused;
  for (auto& [name, tensor] : archive.tensors) unused[name] = std::move(tensor);
  traverse(model, [&](std::same_as<Parameter> auto& parameter, const Path& path) -> void {
    if (!parameter.defined()) return;
    const std::string name = path.dotted();
    const auto found = unused.extract(name);
    if (!found) fail("its config calls for a tensor '", name, "', which is missing");
    Tensor& stored = found.mapped();
    if (stored.shape() != shapes.at(name)) {
      fail("'", name, "' has shape ", stored.shape(), ", but its config and vocabulary call for ",
           shapes.at(name));
    }
    if (!is_floating(stored.dtype())) fail("'", name, "' is ", stored.dtype(), ", not floats");
    if (std::isnan(max(stored.detach()).item())) fail("'", name, "' holds NaN");
    const auto [owner, is_first] = owners.emplace(stored.identity(), &parameter);
    parameter = Parameter(std::move(stored));
    if (!is_first) parameter.tie(*owner->second);
  });
  if (!unused.empty() && !archive.metadata.contains(RunFolder::settings_key)) {
    fail("its config has no place for the tensor '", unused.begin()->first, "'");
  }
  set_precision(DType::float32, model);
  model.eval();
  return model;
}

Model parse_model(Archive& archive) {
  const auto text = archive.metadata.find("ferry");
  const Json about =
      text == archive.metadata.end() ? Json() : Json::parse(text->second, nullptr, false);
  if (!about.contains("model")) fail("it holds tensors, but no description of a ferry model");
  if (about["model"] == "char-rnn") {
    return assemble<CharRnn>(archive, config_from<CharConfig>(about),
                             vocabulary_from(about, "vocab", is_character, "character"));
  }
  if (about["model"] == "seq2seq") {
    return assemble<Seq2Seq>(archive, config_from<Seq2SeqConfig>(about),
                             vocabulary_from(about, "source_vocab", is_word, "word"),
                             vocabulary_from(about, "target_vocab", is_word, "word"));
  }
  fail("its kind of model, ", about["model"].dump(), ", is neither char-rnn nor seq2seq");
}

using NamedVocabularies = std::map<std::string, const Vocabulary*>;

NamedVocabularies vocabularies_of(const CharRnn& model) { return {{"vocab", &model.vocabulary}}; }
NamedVocabularies vocabularies_of(const Seq2Seq& model) {
  return {{"source_vocab", &model.source_vocabulary}, {"target_vocab", &model.target_vocabulary}};
}

Json description(const auto& model) {
  return {{"format", file_format}, {"model", kind_of(&model)}, {"config", to_json(model.config)}};
}

Archive archive_of(const auto& model) {
  Json about = description(model);
  for (const auto& [key, vocabulary] : vocabularies_of(model)) about[key] = vocabulary->symbols();
  try {
    return {state_dict(model), {{"ferry", about.dump()}}};
  } catch (const Json::type_error&) {
    fail("save: a vocabulary must be UTF-8");
  }
}

template <class Net>
Net load_as(const std::filesystem::path& path) {
  Model model = load_model(path);
  if (auto* wanted = std::get_if<Net>(&model)) return std::move(*wanted);
  fail(path.string(), " is a ", std::visit([](const auto& net) { return kind_of(&net); }, model),
       " model, and this needs a ", kind_of(static_cast<Net*>(nullptr)), " model");
}

}  // namespace

const std::map<std::string, Cell>& cell_names() {
  static const std::map<std::string, Cell> names{
      {"lstm", Cell::lstm}, {"gru", Cell::gru}, {"rnn", Cell::rnn}};
  return names;
}

const std::map<std::string, nn::Score>& attention_names() {
  static const std::map<std::string, nn::Score> names{
      {"dot", nn::Score::dot}, {"general", nn::Score::general}, {"additive", nn::Score::additive}};
  return names;
}

Archive to_archive(const CharRnn& model) { return archive_of(model); }
Archive to_archive(const Seq2Seq& model) { return archive_of(model); }
Archive to_archive(const Model& model) {
  return std::visit([](const auto& net) { return archive_of(net); }, model);
}

Model from_archive(Archive archive) {
  try {
    return parse_model(archive);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail("cannot load ", archive.origin, ": ", error.what());
  }
}

Model load_model(const std::filesystem::path& path) {
  std::error_code ignored;
  const bool folder = std::filesystem::is_directory(path, ignored);
  return from_archive(read_safetensors(folder ? path / RunFolder::model_file : path));
}

CharRnn load_char_rnn(const std::filesystem::path& path) { return load_as<CharRnn>(path); }
Seq2Seq load_seq2seq(const std::filesystem::path& path) { return load_as<Seq2Seq>(path); }

std::string describe(const Model& model) {
  return std::visit(
      [](const auto& net) {
        Json about = description(net);
        for (const auto& [key, vocabulary] : vocabularies_of(net)) {
          about[key + "_size"] = vocabulary->size();
        }
        about["parameters"] = net.parameter_count();
        return about.dump();
      },
      model);
}

void check_not_training(std::string_view op, const nn::Dropout& dropout) {
  if (dropout.mode.training && dropout.p > 0) {
    fail(op, ": the model is in training mode, with dropout; call eval() on it first");
  }
}

}  // namespace ferry::models
