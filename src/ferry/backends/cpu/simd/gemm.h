#pragma once

#include <ferry/backends/cpu/relief.h>
#include <ferry/backends/cpu/simd/lookahead.h>
#include <ferry/backends/cpu/simd/panels.h>

namespace ferry::cpu {

/// Weights up to this many bytes stay in one core's cache.
inline constexpr std::size_t private_cache = 512 << 10;
/// Rows of `a` up to this long are summed in one go, before the bias or the old c is added.
inline constexpr Index deepest_block = 512;

/// c = a b, plus `bias` in every row or plus the old c. Each element is summed in the same order
/// whatever the number of threads, and for dense rows of `a` whatever their number, so a sentence
/// gives the same bits in any batch.
template <class T>
struct Product {
  Matrix<T> a;
  const Panels<T>& b;
  Matrix<T> c;
  const T* bias = nullptr;
  bool accumulate = false;

  Product row_range(Index first, Index count) const {
    return {a.row_range(first, count), b, c.row_range(first, count), bias, accumulate};
  }
};

/// With few rows, loading the panels takes longer than the arithmetic.
template <class T>
double product_cycles(Index rows, Index columns, Index depth) {
  return 0.5 * std::max<Index>(rows, 4) * ceil_div(columns, lanes<T>) * depth;
}

template <class T>
void multiply(const Product<T>& product);

/// On this thread, which must be flushing denormals.
template <class T>
void multiply_alone(const Product<T>& product, Lookahead& lookahead);

/// The same for the panels of a piece, some of which may go to an idle thread.
template <class T>
void multiply_piece(const Product<T>& product, Piece piece, Relief& relief);

}  // namespace ferry::cpu
