#include <ferry/models/vocabulary.h>

#include <nlohmann/json.hpp>

namespace ferry::models {

std::string Vocabulary::to_json() const {
  try {
    return nlohmann::json(symbols_).dump();
  } catch (const nlohmann::json::type_error&) {
    fail("to_json: a vocabulary must be UTF-8");
  }
}

Vocabulary Vocabulary::from_json(std::string_view text) {
  const auto list = nlohmann::json::parse(text, nullptr, false);
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_string)) {
    fail("from_json: a vocabulary is a JSON list of strings, and this ",
         text.empty() ? "text is empty" : "is not");
  }
  return Vocabulary(list.get<std::vector<std::string>>());
}

}  // namespace ferry::models
