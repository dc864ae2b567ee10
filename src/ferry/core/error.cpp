#include <ferry/core/error.h>

#include <sstream>

namespace ferry {

std::string printed_by(void (*print)(std::ostream&, const void*), const void* argument) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  print(text, argument);
  return text.str();
}

}  // namespace ferry
