#include <ferry/core/limits.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <iomanip>

namespace ferry::limits {

void check_json(std::string_view text, std::string_view what) {
  Index depth = 0;
  Index values = 1;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    const bool opens = c == '[' || c == '{';
    if (opens && ++depth > json_depth) {
      fail(what, " is nested too deeply: over the limit of ", json_depth, " levels");
    }
    if (c == ']' || c == '}') --depth;
    if ((opens || c == ',') && ++values > json_values) {
      fail(what, " has too many values: over the limit of ", json_values);
    }
  }
}

void check_memory(double bytes, std::string_view what) {
  struct sysinfo machine{};
  rlimit cap{};
  if (::sysinfo(&machine) != 0 || ::getrlimit(RLIMIT_AS, &cap) != 0) return;
  const auto most = static_cast<double>(
      std::min<rlim_t>((machine.totalram + machine.totalswap) * machine.mem_unit, cap.rlim_cur));
  if (bytes <= most) return;
  fail<OutOfMemory>(what, " takes at least ", std::fixed, std::setprecision(1), bytes / 1e9,
                    " GB of memory, and this process can have at most ", most / 1e9, " GB");
}

}  // namespace ferry::limits
