// What passes between ferry and a back end that is loaded at run time.
#pragma once

#include <ferry/core/backend.h>
#include <ferry/core/formulas.h>

namespace ferry {

struct Plugin {
  /// Raise the first term whenever backend.h, or anything that it passes, changes.
  static constexpr std::uint64_t this_build = 1'000'000 + formula::All::size;

  std::uint64_t build = this_build;
  /// Throws, saying why, when there are none.
  int (*device_count)();
  /// Called once per device. The back end is never destroyed.
  Backend* (*open)(int index);
};

}  // namespace ferry

/// The only symbol that a plug-in exports.
extern "C" const ferry::Plugin* ferry_plugin();
