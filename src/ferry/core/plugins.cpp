#include <dlfcn.h>
#include <ferry/core/error.h>
#include <ferry/core/plugins.h>

#include <cstdlib>
#include <locale>

namespace ferry {
namespace {

std::string variable_for(std::string_view name) {
  std::string variable = text_of("FERRY_", name, "_PLUGIN");
  for (char& letter : variable) letter = std::toupper(letter, std::locale::classic());
  return variable;
}

}  // namespace

const char* chosen_plugin(std::string_view name) {
  const char* path = secure_getenv(variable_for(name).c_str());
  return path && *path != 0 ? path : nullptr;
}

void* plugin_entry(std::string_view name, const char* symbol) {
  const char* chosen = chosen_plugin(name);
  void* library = dlopen(chosen ? chosen : text_of("libferry_", name, ".so").c_str(), RTLD_NOW);
  void* entry = library ? dlsym(library, symbol) : nullptr;
  if (!entry) {
    const std::string cause = dlerror();
    fail("ferry's ", name, " plug-in cannot be loaded: ", cause, " (", variable_for(name),
         " can give its path)");
  }
  return entry;
}

}  // namespace ferry
