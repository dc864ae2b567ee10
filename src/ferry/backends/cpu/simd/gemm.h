#pragma once

#include <ferry/backends/cpu/simd/lookahead.h>
#include <ferry/backends/cpu/simd/panels.h>

namespace ferry::cpu {

/// c = a b, plus `bias` in every row or plus the old c. Each element is summed in the same order
/// whatever the number of rows or threads, so a sentence gives the same bits in any batch.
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

template <class T>
void multiply(const Product<T>& product);

/// On this thread, which is within a `parallel_for`.
template <class T>
void multiply_alone(const Product<T>& product, Lookahead& lookahead);

}  // namespace ferry::cpu
