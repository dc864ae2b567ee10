// Parts of ferry whose libraries are slow to load or often absent, and so are loaded on first use.
#pragma once

#include <string_view>

namespace ferry {

/// The file that the environment variable FERRY_<NAME>_PLUGIN names, or null.
const char* chosen_plugin(std::string_view name);

/// A symbol of the chosen file, or else of libferry_<name>.so, which is looked for as any shared
/// library is. It stays loaded. Throws, saying why, if it cannot be had.
void* plugin_entry(std::string_view name, const char* symbol);

}  // namespace ferry
