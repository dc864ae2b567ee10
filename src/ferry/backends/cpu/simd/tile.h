// The innermost loops of a product: a few rows times a panel, summed in registers.
#pragma once

#include <ferry/backends/cpu/simd/lookahead.h>
#include <ferry/backends/cpu/simd/panels.h>

namespace ferry::cpu {

template <class T>
struct Tile {
  const T* a;
  Index a_row_stride, a_column_stride;
  const T* b;
  Index b_row_stride, b_panel_stride;
  Index b_upcoming;  ///< from b to a part of the next panel, to fetch meanwhile
  Region fetch;      ///< likewise; it has at most `depth` cache lines
  T* c;
  Index c_row_stride;
  const T* addend;  ///< c, a bias with a stride of 0, or null
  Index addend_row_stride;
  Index depth;
  int last_width;  ///< of the last packet in each row
};

template <class T, int Rows, int Packets>
[[gnu::flatten]] void multiply_tile(const Tile<T>& tile) {
  constexpr int width = lanes<T>;
  constexpr bool has_time_to_fetch = Rows >= fewest_rows_to_fetch;
  Packet<T> sums[Rows][Packets];
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 16
    for (int j = 0; j < Packets; ++j) {
      sums[i][j] = 0;
      __builtin_prefetch(tile.c + i * tile.c_row_stride + j * width, 1);
    }
  }

  const T* a = tile.a;
  const T* b = tile.b;
  const auto advance = [&] {
    if (has_time_to_fetch) __builtin_prefetch(b + tile.b_upcoming, 0, 2);
    Packet<T> right[Packets];
#pragma GCC unroll 16
    for (int j = 0; j < Packets; ++j)
      right[j] = load(b + j / tile_packets * tile.b_panel_stride + j % tile_packets * width);
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Packet<T> left = a[i * tile.a_row_stride];
#pragma GCC unroll 16
      for (int j = 0; j < Packets; ++j) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
    }
    a += tile.a_column_stride, b += tile.b_row_stride;
  };
  Index remaining = tile.depth;
  if constexpr (has_time_to_fetch) {
    tile.fetch.fetch_between(advance);
    remaining -= tile.fetch.lines();
  }
  for (; remaining > 0; --remaining) advance();

  const auto finish = [&sums, tile](auto last_width) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const auto put = [&](int j, auto count) {
        Packet<T> sum = sums[i][j];
        if (tile.addend)
          sum = sum + load(tile.addend + i * tile.addend_row_stride + j * width, count);
        store(tile.c + i * tile.c_row_stride + j * width, sum, count);
      };
#pragma GCC unroll 16
      for (int j = 0; j < Packets - 1; ++j) put(j, Whole{});
      put(Packets - 1, last_width);
    }
  };
  if (tile.last_width == width) {
    finish(Whole{});
  } else {
    finish(tile.last_width);
  }
}

/// A thin tile takes several panels at once, to have enough independent sums to hide their latency.
constexpr int panels_per_tile(Index rows) {
  return rows == 1 ? 12 / tile_packets : rows == 2 ? 2 : 1;
}

/// One packet to spare goes with the last whole panel, in tiles of fewer rows: alone, it would
/// spend its time on loading the left operand.
inline constexpr int wide_tile_rows = tile_packets == 4 ? 5 : 4;

template <class T>
using TileKernel = void (*)(const Tile<T>&);

template <class T, int Rows, int Packets>
constexpr TileKernel<T> tile_kernel_if_used() {
  if constexpr (Packets <= panels_per_tile(Rows) * tile_packets ||
                (Packets == tile_packets + 1 && Rows <= wide_tile_rows))
    return multiply_tile<T, Rows, Packets>;
  return nullptr;
}

template <class T>
TileKernel<T> tile_kernel(Index rows, Index packets) {
  constexpr int widest = panels_per_tile(1) * tile_packets;
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{tile_kernel_if_used<T, I / widest + 1, I % widest + 1>()...};
  }(std::make_integer_sequence<int, tile_rows * widest>{});
  return kernels[(rows - 1) * widest + packets - 1];
}

}  // namespace ferry::cpu
