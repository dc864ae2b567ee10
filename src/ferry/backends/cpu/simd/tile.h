// The innermost loops of a product: a few rows times a panel, summed in registers.
#pragma once

#include <ferry/backends/cpu/simd/lookahead.h>
#include <ferry/backends/cpu/simd/panels.h>

namespace ferry::cpu {

/// Tiles of one size, each below the one before. The pointers are for the first.
template <class T>
struct Tiles {
  Index first = 0, last = 1;  ///< their numbers among all that share this panel
  const T* a;
  Index a_row_stride, a_column_stride;
  const T* b;
  Index b_row_stride, b_panel_stride;
  Index b_upcoming = 0;    ///< from b to the next panel
  Index fetched_rows = 0;  ///< how many of its rows each tile fetches one packet of
  T* c;
  Index c_row_stride;
  const T* addend;  ///< c, a bias with a stride of 0, or null
  Index addend_row_stride;
  Index depth;
  Index packets;   ///< in each row
  int last_width;  ///< of the last of those
};

/// Moves a pointer in a way that the compiler cannot follow. It would otherwise keep an address on
/// the stack for each packet of a tile.
template <class T>
void step(T*& pointer, Index stride) {
  pointer += stride;
  asm("" : "+r"(pointer));
}

/// Calls `use(sum, address, width)` for each packet of a tile, and leaves `row` below it.
template <class T, int Rows, int Packets>
void for_each_sum(Packet<T> (&sums)[Rows][Packets], auto*& row, Index stride, auto last_width,
                  auto use) {
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i, step(row, stride)) {
#pragma GCC unroll 16
    for (int j = 0; j < Packets - 1; ++j) use(sums[i][j], row + j * lanes<T>, Whole{});
    use(sums[i][Packets - 1], row + (Packets - 1) * lanes<T>, last_width);
  }
}

template <class T, int Rows, int Packets>
void sum_tile(Packet<T> (&sums)[Rows][Packets], const Tiles<T>& tiles, Index number,
              Lookahead& lookahead) {
  constexpr bool has_time_to_fetch = Rows >= fewest_rows_to_fetch;
  // These do most of the work, so their loop is worth unrolling.
  constexpr bool is_usual = std::is_same_v<T, float> && Rows >= 5 && Packets == tile_packets;
  const T* a = tiles.a + (number - tiles.first) * Rows * tiles.a_row_stride;
  const T* b = tiles.b;
  const auto advance = [&] {
    Packet<T> right[Packets];
#pragma GCC unroll 16
    for (int j = 0; j < Packets; ++j)
      right[j] = load(b + j / tile_packets * tiles.b_panel_stride + j % tile_packets * lanes<T>);
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Packet<T> left = a[i * tiles.a_row_stride];
#pragma GCC unroll 16
      for (int j = 0; j < Packets; ++j) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
    }
    step(a, tiles.a_column_stride), step(b, tiles.b_row_stride);
  };
  Index remaining = tiles.depth;
  if constexpr (has_time_to_fetch) {
    const Region helping = lookahead.take();
    helping.fetch_between(advance);
    remaining -= helping.lines();
  }
  // A share of the next panel, unless it is so narrow that its rows are fetched unasked.
  if constexpr (has_time_to_fetch && !(is_usual && tile_packets == 2)) {
    const Index rows = std::min(tiles.fetched_rows, remaining);
    const Index first = number / tile_packets * tiles.fetched_rows;
    const Index ahead = tiles.b_upcoming +
                        (first - (tiles.depth - remaining)) * tiles.b_row_stride +
                        number % tile_packets * lanes<T>;
    for (Index i = rows; i > 0; --i) {
      __builtin_prefetch(b + ahead, 0, 2);
      advance();
    }
    remaining -= rows;
  }
  if constexpr (is_usual) {  // NOLINT(bugprone-branch-clone): it overlooks the pragma
#pragma GCC unroll 4
    for (; remaining > 0; --remaining) advance();
  } else {
    for (; remaining > 0; --remaining) advance();
  }
}

template <class T, int Rows, int Packets>
[[gnu::flatten]] void multiply_tiles(const Tiles<T>& tiles, Lookahead& lookahead) {
  T* c = tiles.c;
  const T* addend = tiles.addend;
  for (Index number = tiles.first; number < tiles.last; ++number) {
    Packet<T> sums[Rows][Packets];
    T* row = c;
    for_each_sum(sums, row, tiles.c_row_stride, Whole{}, [](Packet<T>& sum, T* at, Whole) {
      sum = 0;
      __builtin_prefetch(at, 1);
    });
    sum_tile(sums, tiles, number, lookahead);

    const auto finish = [&](auto last_width) {
      if (tiles.addend) {
        for_each_sum(sums, addend, tiles.addend_row_stride, last_width,
                     [](Packet<T>& sum, const T* at, auto width) { sum = sum + load(at, width); });
      }
      for_each_sum(sums, c, tiles.c_row_stride, last_width,
                   [](Packet<T> sum, T* at, auto width) { store(at, sum, width); });
    };
    tiles.last_width == lanes<T> ? finish(Whole{}) : finish(tiles.last_width);
  }
}

/// A thin tile takes several panels at once, to have enough independent sums to hide their latency.
/// Each is a stream from the cache, and more than five of those are slower.
constexpr int panels_per_tile(Index rows) {
  return rows == 1 ? std::min(12 / tile_packets, 5) : rows == 2 ? 2 : 1;
}

/// One packet to spare goes with the last whole panel, in tiles of fewer rows: alone, it would
/// spend its time on loading the left operand.
inline constexpr int wide_tile_rows = tile_packets == 4 ? 5 : 4;

template <class T>
using TileKernel = void (*)(const Tiles<T>&, Lookahead&);

template <class T, int Rows, int Packets>
constexpr TileKernel<T> tile_kernel_if_used() {
  if constexpr (Packets <= panels_per_tile(Rows) * tile_packets ||
                (Packets == tile_packets + 1 && Rows <= wide_tile_rows))
    return multiply_tiles<T, Rows, Packets>;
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
