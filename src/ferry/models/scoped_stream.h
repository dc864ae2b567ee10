#pragma once

#include <ferry/core/random.h>

#include <utility>

namespace ferry::models {

/// While one exists, this thread draws from the given stream. The caller's then goes on unmoved.
class [[nodiscard]] ScopedStream {
 public:
  explicit ScopedStream(Generator stream) : outer_(std::exchange(default_generator(), stream)) {}
  ScopedStream(const ScopedStream&) = delete;
  ScopedStream& operator=(const ScopedStream&) = delete;
  ~ScopedStream() { default_generator() = outer_; }

 private:
  Generator outer_;
};

}  // namespace ferry::models
