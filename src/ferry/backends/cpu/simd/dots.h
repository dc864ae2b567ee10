// One row times the transpose of packed panels: a dot product for each of their rows.
#pragma once

#include <ferry/backends/cpu/simd/gemm.h>

namespace ferry::cpu {

/// Adds lanes that are `Span` apart. Each lower one gets the sum from `a`, and each upper one from
/// `b`. So only the last steps cross between the halves of a register, which is slow.
template <int Span, class T, int... Lane>
Packet<T> add_partners(Packet<T> a, Packet<T> b, std::integer_sequence<int, Lane...> /*all*/) {
  constexpr auto source = [](int lane) { return (lane & Span) != 0 ? lanes<T> : 0; };
  return __builtin_shufflevector(a.raw, b.raw, (source(Lane) + Lane)...) +
         __builtin_shufflevector(a.raw, b.raw, (source(Lane) + (Lane ^ Span))...);
}

/// Lane i is the total of `sums[i]`. Each packet holds `Span` of those totals so far.
template <int Span, class T, std::size_t Count, std::size_t... Pair>
Packet<T> totals_of(const std::array<Packet<T>, Count>& sums,
                    std::index_sequence<Pair...> /*all*/) {
  const std::array<Packet<T>, sizeof...(Pair)> halved{
      add_partners<Span>(sums[2 * Pair], sums[(2 * Pair + 1) % Count],
                         std::make_integer_sequence<int, lanes<T>>{})...};
  if constexpr (2 * Span == lanes<T>) {
    return halved[0];
  } else {
    return totals_of<2 * Span>(halved, std::make_index_sequence<(halved.size() + 1) / 2>{});
  }
}

/// The columns of c from `first` on, one for each `Row`.
template <class T, int... Row>
void multiply_dots(const Product<T>& product, Index first,
                   std::integer_sequence<int, Row...> /*all*/, auto count) {
  std::array<Packet<T>, sizeof...(Row)> sums{Packet<T>(0 * Row)...};
  for_packets<T>(product.a.columns, [&](std::size_t at, auto width) {
    const Packet<T> left = load(product.a.data + at, width);
    const T* right = product.b.at(at / panel_width<T>, first) + at % panel_width<T>;
    ((sums[Row] = multiply_add(load(right + Row * panel_width<T>, width), left, sums[Row])), ...);
  });
  const Packet<T> totals = totals_of<1>(sums, std::make_index_sequence<(sizeof...(Row) + 1) / 2>{});
  T* c = product.c.data + first;
  store(c, product.accumulate ? totals + load(c, count) : totals, count);
}

/// The panels must be packed, or have one row. It takes no bias, and does not give the bits that
/// the row would get in a batch.
template <class T>
[[gnu::flatten, gnu::noinline]] void multiply_row_by_transposed(const Product<T>& product) {
  const Index columns = product.c.columns;
  // The odd ones come first, since their few sums need other work to overlap with.
  Index at = columns % 2;
  if (at == 1) multiply_dots(product, 0, std::make_integer_sequence<int, 1>{}, 1);
  for (; at < columns % lanes<T>; at += 2)
    multiply_dots(product, at, std::make_integer_sequence<int, 2>{}, 2);
  for (; at < columns; at += lanes<T>)
    multiply_dots(product, at, std::make_integer_sequence<int, lanes<T>>{}, Whole{});
}

}  // namespace ferry::cpu
