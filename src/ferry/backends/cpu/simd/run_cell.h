// Takes a recurrent cell (cells.h) through rows of units, a packet at a time.
#pragma once

#include <ferry/backends/cells.h>
#include <ferry/backends/cpu/simd/transcendental.h>

namespace ferry::cpu {

template <class T, class Width>
struct Units {
  Index offset;
  Width width;

  Packet<T> load(const T* row) const { return cpu::load(row + offset, width); }
  void store(T* row, Packet<T> value) const { cpu::store(row + offset, value, width); }
};

// The cell is a copy, which the stores cannot be suspected of changing.
template <class T, class Body>
[[gnu::flatten, gnu::noinline]] void run_cell(const Body cell, Index hidden, Index sequence,
                                              Index row, Index count) {
  for (Index i = 0; i < count; ++i) {
    for_packets<T>(hidden, [&](Index offset, auto width) {
      cell(sequence + i, row + i, Units<T, decltype(width)>{offset, width});
    });
  }
}

}  // namespace ferry::cpu
