#pragma once

#include <ferry/core/array.h>

namespace ferry::sim {

/// The addresses that it gives out are not valid on the host, so using one there faults.
MemoryBlock allocate(std::size_t bytes);
void release(MemoryBlock block) noexcept;

/// The host memory behind an array. Throws unless every element lies in one live sim allocation.
std::byte* resolve(const Array& array);

}  // namespace ferry::sim
