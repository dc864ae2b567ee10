// Kernel bodies before and after a launcher's sort.
#pragma once

#include <ferry/backends/rules.h>

#include <cstring>

namespace ferry::element {

using SortKey = std::uint64_t;

/// A key whose order, as an unsigned number of T's width, is that of `outranks`.
template <class T>
FERRY_PORTABLE SortKey sort_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    if (value != value) return ~Bits{0};  // NOLINT(misc-redundant-expression)
    if (value == 0) return sign;
    Bits bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<Bits>(value) ^ sign;
  }
}

/// One item per element of rows of n.
template <class T>
struct SortInput {
  const T* in;
  Index stride, n;
  SortKey* keys;
  Index* positions;

  FERRY_PORTABLE void operator()(Index item) const {
    keys[item] = sort_key(in[item * stride]);
    positions[item] = item % n;
  }
};

/// Takes the first k of each sorted row. One item per output.
template <class T>
struct SortedTop {
  const T* in;
  const Index* order;
  T* values;
  Index* positions;
  Index n, k;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index row = item / k * n;
    positions[item] = order[row + item % k];
    values[item] = in[row + positions[item]];
  }
};

/// A scatter of whole rows, given the order that brings equal ids together. One item per value; the
/// first of each group adds up all of it, so there are no atomics and the order is fixed.
template <class T>
struct SortedScatterAdd {
  T* target;
  IdGrid ids;
  const Index* order;
  const T* values;
  Index n;

  FERRY_PORTABLE void operator()(Index item) const {
    const Index i = item % ids.inner;
    const Index o = item / ids.inner / ids.count;
    Index rank = item / ids.inner % ids.count;
    const Index id = ids.at(0, order[rank], 0);
    if (rank > 0 && ids.at(0, order[rank - 1], 0) == id) return;
    // The group's end is found first, so that the loads of a long sum need not wait for each other.
    Index end = rank + 1;
    const auto in_group = [&](Index at) { return at < ids.count && ids.at(0, order[at], 0) == id; };
    Index jump = 1;
    for (; in_group(end + jump - 1); jump *= 2) end += jump;
    while ((jump /= 2) > 0) end += in_group(end + jump - 1) ? jump : 0;

    T& slot = target[(o * n + id) * ids.inner + i];
    T total = slot;
    for (; rank < end; ++rank) total += values[(o * ids.count + order[rank]) * ids.inner + i];
    slot = total;
  }
};

}  // namespace ferry::element
