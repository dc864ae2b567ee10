#pragma once

#include <exception>
#include <iostream>

namespace ferry::bench {

/// Runs a program, and turns an exception into one line and the exit status 1.
inline int guarded_main(int (*run)(int, char**), int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace ferry::bench
