// What passes between ferry and a back end that is loaded at run time.
#pragma once

#include <ferry/core/backend.h>
#include <ferry/core/formulas.h>

namespace ferry {

struct Plugin {
  /// Raise the first term whenever backend.h, or anything that it passes, changes in a way that the
  /// others do not show.
  static constexpr std::uint64_t this_build = [] {
    std::uint64_t mark = 0;
    for (const std::size_t term : {std::size_t{3}, std::size_t{formula::All::size}, sizeof(Backend),
                                   sizeof(Storage), sizeof(Array), sizeof(Scan), sizeof(Stack)}) {
      mark = 1021 * mark + term;
    }
    return mark;
  }();

  std::uint64_t build = this_build;
  /// Throws, saying why, when there are none.
  int (*device_count)();
  /// Called once per device. The back end is never destroyed.
  Backend* (*open)(int index);
};

}  // namespace ferry

/// The only symbol that a plug-in exports.
extern "C" const ferry::Plugin* ferry_plugin();
