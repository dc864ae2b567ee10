#include <ferry/models/model.h>
#include <ferry/models/outline.h>
#include <ferry/models/run_folder.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace ferry::models {
namespace {

using Json = nlohmann::ordered_json;
using Parsed = nlohmann::json;  // an ordered object takes quadratic time to parse

constexpr std::string_view kind_of(const CharRnn*) { return "char-rnn"; }
constexpr std::string_view kind_of(const Seq2Seq*) { return "seq2seq"; }

const auto& names_of(Cell) { return cell_names(); }
const auto& names_of(nn::Score) { return attention_names(); }
const auto& names_of(Decoder) { return decoder_names(); }
const auto& names_of(Tie) { return tie_names(); }

/// Every file has these keys of its config. The others are written only where they are needed.
bool is_required(std::string_view key) {
  constexpr std::array keys{"cell",    "layers",    "embed",         "hidden",
                            "dropout", "attention", "bidirectional", "input_feeding"};
  return std::ranges::contains(keys, key);
}

template <class T>
concept Setting = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class Config>
Json all_settings(const Config& config) {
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

template <class Config>
Json to_json(const Config& config) {
  Json json = all_settings(config);
  const Json implied = all_settings(Config{});
  for (const auto& [key, value] : implied.items()) {
    if (!is_required(key) && json[key] == value) json.erase(key);
  }
  return json;
}

template <Setting T>
std::optional<T> setting_from(const Parsed& json) {
  if constexpr (std::is_enum_v<T>) {
    const auto& names = names_of(T{});
    if (json.is_string() && names.contains(json)) return names.at(json);
  } else if constexpr (std::same_as<T, bool>) {
    if (json.is_boolean()) return json.get<T>();
  } else if constexpr (std::integral<T>) {
    if (json.is_number_integer() && json >= 1 && json <= INT32_MAX) return json.get<T>();
  } else {
    if (json.is_number() && json >= 0 && json <= 1) return json.get<T>();
  }
  return {};
}

const Parsed& member(const Parsed& object, const char* key) {
  if (!object.contains(key)) fail("its description has no '", key, "'");
  return object[key];
}

template <class Config>
Config config_from(const Parsed& about) {
  const Parsed& json = member(about, "config");
  Config config;
  traverse(config, [&](std::same_as<std::optional<double>> auto& value, const Path& path) -> void {
    if (json.contains(path.dotted())) value.emplace();
  });
  traverse(config, [&]<Setting T>(T& value, const Path& path) -> void {
    const std::string name = path.dotted();
    if (!is_required(name) && !json.contains(name)) return;
    const Parsed& given = member(json, name.c_str());
    const auto setting = setting_from<T>(given);
    if (!setting) fail("its config cannot have ", name, " = ", given.dump());
    value = *setting;
  });
  return config;
}

Vocabulary vocabulary_from(const Parsed& about, const std::string& key,
                           bool (*is_symbol)(std::string_view), std::string_view symbol_kind) {
  const Parsed& list = member(about, key.c_str());
  if (!list.is_array() || list.empty()) fail("its ", key, " is not a list of symbols");
  for (const Parsed& symbol : list) {
    if (!symbol.is_string() || !is_symbol(symbol.get_ref<const std::string&>())) {
      fail("its ", key, " has ", symbol.dump(), ", which is not one ", symbol_kind);
    }
  }
  return Vocabulary(list.get<std::vector<std::string>>());
}

/// JSON cannot hold bytes, so each is two hexadecimal digits.
std::string to_json(const Subwords& subwords) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : subwords.serialized())
    text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

Subwords subwords_from(const Parsed& about) {
  if (!about.contains("subwords")) return {};
  if (!about["subwords"].is_string()) fail("its subwords are not a string");
  const auto& digits = about["subwords"].get_ref<const std::string&>();
  std::string bytes;
  for (const char* at = digits.c_str(); at != digits.c_str() + digits.size(); at += 2) {
    std::uint8_t byte = 0;
    if (std::from_chars(at, at + 2, byte, 16).ptr != at + 2) fail("its subwords are damaged");
    bytes += static_cast<char>(byte);
  }
  return Subwords(bytes);
}

bool is_character(std::string_view text) { return !take_character(text).empty() && text.empty(); }
bool is_word(std::string_view text) {
  return !text.empty() && text.find_first_of("\n\r") == text.npos;
}

/// The model is outlined and then given the archive's tensors, so a file that
/// lies costs no memory, and an honest one costs neither random numbers nor a copy.
template <class Net, class Config, class... Vocabularies>
Net assemble(Archive& archive, const Config& config, Vocabularies... vocabularies) {
  if (config.layers > std::ssize(archive.tensors)) {
    fail("its config claims ", config.layers, " layers, but it has too few tensors for that");
  }
  Net model = outline<Net>(config, std::move(vocabularies)...);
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
  traverse(model, [](std::same_as<nn::LayerNorm> auto& norm, const Path&) -> void {
    norm.width = norm.weight.count();
  });
  set_precision(DType::float32, model);
  model.eval();
  return model;
}

Model parse_model(Archive& archive) {
  const auto text = archive.metadata.find("ferry");
  const Parsed about =
      text == archive.metadata.end() ? Parsed() : Parsed::parse(text->second, nullptr, false);
  if (!about.contains("model")) fail("it holds tensors, but no description of a ferry model");
  if (about["model"] == "char-rnn") {
    return assemble<CharRnn>(archive, config_from<CharConfig>(about),
                             vocabulary_from(about, "vocab", is_character, "character"));
  }
  if (about["model"] == "seq2seq") {
    return assemble<Seq2Seq>(archive, config_from<Seq2SeqConfig>(about),
                             vocabulary_from(about, "source_vocab", is_word, "word"),
                             vocabulary_from(about, "target_vocab", is_word, "word"),
                             subwords_from(about));
  }
  fail("its kind of model, ", about["model"].dump(), ", is neither char-rnn nor seq2seq");
}

using NamedVocabularies = std::map<std::string, const Vocabulary*>;

NamedVocabularies vocabularies_of(const CharRnn& model) { return {{"vocab", &model.vocabulary}}; }
NamedVocabularies vocabularies_of(const Seq2Seq& model) {
  return {{"source_vocab", &model.source_vocabulary}, {"target_vocab", &model.target_vocabulary}};
}

Subwords subwords_of(const CharRnn&) { return {}; }
Subwords subwords_of(const Seq2Seq& model) { return model.subwords; }

Json description(const auto& model) {
  return {{"format", file_format}, {"model", kind_of(&model)}, {"config", to_json(model.config)}};
}

Archive archive_of(const auto& model) {
  Json about = description(model);
  for (const auto& [key, vocabulary] : vocabularies_of(model)) about[key] = vocabulary->symbols();
  if (const Subwords subwords = subwords_of(model)) about["subwords"] = to_json(subwords);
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

const std::map<std::string, Decoder>& decoder_names() {
  static const std::map<std::string, Decoder> names{{"luong", Decoder::luong},
                                                    {"conditional", Decoder::conditional}};
  return names;
}

const std::map<std::string, Tie>& tie_names() {
  static const std::map<std::string, Tie> names{
      {"none", Tie::none}, {"output", Tie::output}, {"all", Tie::all}};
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
        if (const Subwords subwords = subwords_of(net)) about["subwords"] = subwords.size();
        about["parameters"] = net.parameter_count();
        return about.dump();
      },
      model);
}

}  // namespace ferry::models
