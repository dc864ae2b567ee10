#include <ferry/core/traverse.h>

namespace ferry {

std::string Path::dotted() const {
  std::string text = parent ? parent->dotted() : "";
  if (std::holds_alternative<std::monostate>(key)) return text;
  if (!text.empty()) text += '.';
  if (const auto* name = std::get_if<std::string_view>(&key)) return text.append(*name);
  return text + std::to_string(std::get<Index>(key));
}

}  // namespace ferry
