#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/packet.h>
#include <ferry/backends/launched/sorted.h>

#include <vector>

namespace ferry::cpu {
namespace {

/// Above this, sorting beats inserting into a ranked list.
constexpr Index longest_ranked_list = 64;

/// Whether some element of a block may outrank `threshold`.
template <class T, int Count>
bool any_above(const T* x, T threshold) {
  int found = 0;
  for (int i = 0; i < Count; ++i) found |= static_cast<int>(!(x[i] <= threshold));
  return found != 0;
}

/// Puts `value` in its place among the first `size` of a ranked list, pushing the rest down into
/// one more slot.
template <class T>
void insert_ranked(T* values, Index* positions, Index size, T value, Index position) {
  for (; size > 0 && outranks(value, values[size - 1]); --size) {
    values[size] = values[size - 1];
    positions[size] = positions[size - 1];
  }
  values[size] = value;
  positions[size] = position;
}

template <class T>
void rank_by_insertion(const T* x, Index n, Index k, T* values, Index* positions) {
  constexpr int block = 32;
  for (Index j = 0; j < k; ++j) insert_ranked(values, positions, j, x[j], j);
  for (Index start = k; start < n; start += block) {
    for (int i = 0; i < block; i += lanes<T>) fetch_beyond(x + start + i);
    // Once the list has filled with good values, nearly every block is skipped.
    if (start + block <= n && !any_above<T, block>(x + start, values[k - 1])) continue;
    for (Index j = start; j < std::min(n, start + block); ++j) {
      if (outranks(x[j], values[k - 1])) insert_ranked(values, positions, k - 1, x[j], j);
    }
  }
}

template <class T>
void rank_by_sorting(const T* x, Index n, Index k, T* values, Index* positions) {
  // The key above the position, as one number where that fits, since those sort much faster.
  const auto rank = [&](auto entry_of, auto position_of) {
    const auto put = [&](Index j, auto entry) {
      positions[j] = position_of(entry);
      values[j] = x[positions[j]];
    };
    if (k == 1) {
      auto first = entry_of(0);
      for (Index j = 0; j < n; ++j) first = std::min(first, entry_of(j));
      return put(0, first);
    }
    std::vector<decltype(entry_of(0))> entries(n);
    for (Index j = 0; j < n; ++j) entries[j] = entry_of(j);
    if (k < n) std::nth_element(entries.begin(), entries.begin() + k, entries.end());
    std::sort(entries.begin(), entries.begin() + k);
    for (Index j = 0; j < k; ++j) put(j, entries[j]);
  };
  if (sizeof(T) == 4 && std::in_range<std::uint32_t>(n)) {
    rank([x](Index j) { return ~element::sort_key(x[j]) << 32U | j; },
         [](std::uint64_t entry) { return static_cast<std::uint32_t>(entry); });
  } else {
    rank([x](Index j) { return std::pair(~element::sort_key(x[j]), j); },
         [](const auto& entry) { return entry.second; });
  }
}

struct Range {
  Index begin, end;
};

/// Adds those rows of `values` whose ids are in range to the table, in some of their columns.
template <class T>
void add_rows(T* table, const T* values, const IdGrid grid, Index o, Range ids, Range columns) {
  // Parts of rows are too short for the hardware to fetch ahead.
  const Index ahead = columns.end - columns.begin < grid.inner ? 8 : 0;
  for (Index j = 0; j < grid.count; ++j) {
    const Index id = grid.at(o, j, 0);
    if (id < ids.begin || id >= ids.end) continue;
    T* to = table + id * grid.inner + columns.begin;
    const T* from = values + j * grid.inner + columns.begin;
    for_packets<T>(columns.end - columns.begin, [&](Index at, auto width) {
      __builtin_prefetch(from + ahead * grid.inner + at);
      store(to + at, load(to + at, width) + load(from + at, width), width);
    });
  }
}

}  // namespace

void CpuBackend::gather(const Array& source, const Array& ids, const Array& out) {
  const IdGrid grid(ids, ids.host_data<Index>());
  const Index inner = grid.inner;
  const bool whole_rows = grid.strides[2] == 0;
  with_element(source.dtype(), [&]<class T>() {
    const T* from = source.host_data<T>();
    T* to = out.host_data<T>();
    if (inner == 1) {
      parallel_for(ids.size(0), 10 + 1.5 * grid.count,
                   [=, n = source.size(1)](Index begin, Index end) {
                     for (Index o = begin; o < end; ++o) {
                       for (Index j = 0; j < grid.count; ++j)
                         to[o * grid.count + j] = from[o * n + grid.at(o, j, 0)];
                     }
                   });
      return;
    }
    const double cycles = 5 + (whole_rows ? 0.5 : 2) * inner;
    parallel_for(ids.size(0) * grid.count, cycles, [&](Index begin, Index end) {
      for (Index row = begin, o = begin / grid.count, j = begin % grid.count; row < end; ++row) {
        const T* slab = from + o * source.size(1) * inner;
        if (whole_rows) {
          std::copy_n(slab + grid.at(o, j, 0) * inner, inner, to + row * inner);
        } else {
          for (Index i = 0; i < inner; ++i)
            to[row * inner + i] = slab[grid.at(o, j, i) * inner + i];
        }
        if (++j == grid.count) j = 0, ++o;
      }
    });
  });
}

// Each element of the target has one thread, so equal ids add up in order with no locks.
void CpuBackend::scatter_add(const Array& target, const Array& ids, const Array& values) {
  constexpr Index slice = 128;
  const IdGrid grid(ids, ids.host_data<Index>());
  const Index inner = grid.inner;
  const Index slices = ceil_div(inner, slice);
  const Index n = target.size(1);
  const bool whole_rows = grid.strides[2] == 0 && inner > 1;
  with_number(target.dtype(), [&]<class T>() {
    T* to = target.host_data<T>();
    const T* from = values.host_data<T>();
    if (whole_rows && ids.size(0) == 1 && (n >= grid.count || slices < threads())) {
      parallel_for(n, (5 + 0.5 * inner) * grid.count / n, [&](Index begin, Index end) {
        add_rows(to, from, grid, 0, {begin, end}, {0, inner});
      });
      return;
    }
    const double cycles = grid.count * (5 + (whole_rows ? 0.5 : 2) * std::min(inner, slice));
    parallel_for(ids.size(0) * slices, cycles, [&, grid](Index begin, Index end) {
      for (Index o = begin / slices; o * slices < end; ++o) {
        const Index first = std::max<Index>(begin - o * slices, 0) * slice;
        const Index last = std::min((end - o * slices) * slice, inner);
        T* slab = to + o * n * inner;
        const T* row = from + o * grid.count * inner;
        if (whole_rows) {
          add_rows(slab, row, grid, o, {0, n}, {first, last});
        } else if (inner == 1) {
          for (Index j = 0; j < grid.count; ++j) slab[grid.at(o, j, 0)] += row[j];
        } else {
          for (Index j = 0; j < grid.count; ++j, row += inner) {
            for (Index i = first; i < last; ++i) slab[grid.at(o, j, i) * inner + i] += row[i];
          }
        }
      }
    });
  });
}

void CpuBackend::top_k(const Array& in, const Array& values, const Array& positions) {
  const Index n = in.size(1);
  const Index k = values.size(1);
  with_number(in.dtype(), [&]<class T>() {
    // In a short row, insertion skips too little to make up for its branches.
    const bool inserts = k <= longest_ranked_list && (k > 1 || n > 512 || sizeof(T) > 4);
    const auto rank = inserts ? rank_by_insertion<T> : rank_by_sorting<T>;
    parallel_for(in.size(0), 0.5 * n + 200.0 * k, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        rank(in.host_data<T>() + row * n, n, k, values.host_data<T>() + row * k,
             positions.host_data<Index>() + row * k);
      }
    });
  });
}

}  // namespace ferry::cpu
