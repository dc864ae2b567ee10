// A matrix times one vector, which would leave a tile with too few sums to hide their latency.
#pragma once

#include <ferry/backends/cpu/simd/panels.h>

namespace ferry::cpu {

/// The sums of neighbouring lanes: those of `a`, and then those of `b`.
template <class T>
Packet<T> add_neighbours(Packet<T> a, Packet<T> b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    using Raw = typename Packet<T>::Raw;
    const auto lane = [&](int i) { return i < lanes<T> ? a.raw[i] : b.raw[i - lanes<T>]; };
    return Raw{lane(2 * I)...} + Raw{lane(2 * I + 1)...};
  }
  (std::make_integer_sequence<int, lanes<T>>{});
}

/// Lane i is the sum of all lanes of `sums[i]`.
template <class T, std::size_t Count, int Left = lanes<T>>
Packet<T> totals_of(const std::array<Packet<T>, Count>& sums) {
  if constexpr (Left == 1) {
    return sums[0];
  } else {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return totals_of<T, sizeof...(I), Left / 2>(
          {add_neighbours(sums[2 * I], sums[(2 * I + 1) % Count])...});
    }
    (std::make_index_sequence<(Count + 1) / 2>{});
  }
}

/// Lane i is row `first + i` of packed panels times `x`, for `Rows` rows.
template <int Rows, class T>
Packet<T> dot_rows(const Panels<T>& matrix, Index first, const T* x, Index depth) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    std::array sums{Packet<T>(0 * I)...};
    for_packets<T>(depth, [&](std::size_t at, auto width) {
      const Packet<T> right = load(x + at, width);
      const T* left = matrix.at(at / panel_width<T>, first) + at % panel_width<T>;
      ((sums[I] = multiply_add(load(left + I * panel_width<T>, width), right, sums[I])), ...);
    });
    return totals_of(sums);
  }
  (std::make_integer_sequence<int, Rows>{});
}

/// Calls `use(row, products, width)` for the rows [first, last), some at a time.
template <class T, class Use>
[[gnu::flatten]] void for_dots(const Panels<T>& matrix, Index first, Index last, const T* x,
                               Index depth, Use use) {
  // The odd rows come first, since their few sums need other work to overlap with.
  if ((last - first) % 2 == 1) use(first, dot_rows<1>(matrix, first, x, depth), 1), ++first;
  for (; (last - first) % lanes<T> != 0; first += 2)
    use(first, dot_rows<2>(matrix, first, x, depth), 2);
  for (; first < last; first += lanes<T>)
    use(first, dot_rows<lanes<T>>(matrix, first, x, depth), Whole{});
}

}  // namespace ferry::cpu
