#pragma once

#include <ferry/backends/launched/sorted.h>

#include <algorithm>
#include <vector>

namespace ferry {

/// For memory that the host reads at the address that `allocate` gave.
inline std::byte* own_address(const Array& array) { return array.address(); }

/// Runs kernel bodies on the host, one item after another. It goes from the last to the first, so
/// that a body which relies on their order is found out.
template <std::byte* (*Address)(const Array&) = own_address>
struct HostLauncher {
  static std::byte* address(const Array& array) { return Address(array); }

  struct Team {
    template <class T, class Term, class Merge>
    T reduce(Index n, T start, Term term, Merge merge) const {
      constexpr Index lanes = 32;
      T total = start;
      for (Index lane = std::min(lanes, n) - 1; lane >= 0; --lane) {
        T partial = start;
        for (Index j = lane; j < n; j += lanes) partial = merge(partial, term(j));
        total = merge(total, partial);
      }
      return total;
    }

    template <class Body>
    void for_each(Index n, Body body) const {
      each(n, body);
    }

    template <class Body>
    void split(Index n, Body body) const {
      teams(n, 0, body);
    }
  };

  template <class Body>
  static void each(Index items, const Body& body) {
    while (items > 0) body(--items);
  }

  template <class Body>
  static void teams(Index items, Index /*width*/, const Body& body) {
    each(items, [&](Index item) { body(Team{}, item); });
  }

  static Array sort(const Array& keys, const Array& positions, int bits) {
    Array order = positions.empty_like(positions.shape());
    sorter(keys, positions, order, bits)();
    return order;
  }

  /// A function that does the same into `order`, whenever it is called.
  static auto sorter(const Array& key_rows, const Array& position_rows, const Array& order_rows,
                     int bits) {
    return [keys = reinterpret_cast<const element::SortKey*>(address(key_rows)),
            positions = reinterpret_cast<const Index*>(address(position_rows)),
            order = reinterpret_cast<Index*>(address(order_rows)), count = key_rows.count(),
            n = key_rows.size(1), mask = ~element::SortKey{0} >> (64 - bits)] {
      std::vector<std::pair<element::SortKey, Index>> pairs(n);
      for (Index first = 0; first < count; first += n) {
        for (Index j = 0; j < n; ++j) pairs[j] = {~keys[first + j] & mask, first + j};
        std::ranges::sort(pairs);
        for (Index j = 0; j < n; ++j) order[first + j] = positions[pairs[j].second];
      }
    };
  }
};

}  // namespace ferry
