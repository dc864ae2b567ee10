// The ways in which a safetensors file stores a tensor's elements.
#pragma once

#include <ferry/core/array.h>
#include <ferry/core/files.h>

#include <array>

namespace ferry::detail {

struct Encoding {
  std::string_view name;
  DType dtype;
  std::uint64_t size;
  void (*decode)(InputFile&, const Array&);
};

/// A dtype is written in the first that has it.
extern const std::array<Encoding, 7> encodings;

}  // namespace ferry::detail
