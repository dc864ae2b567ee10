// Matrix products. Eigen's own repacks both operands at every call, which costs a recurrent step as
// much as the arithmetic; this one reads the left operand in place and the right one from panels.
#include <ferry/backends/cpu/relief.h>
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/gemm.h>
#include <ferry/backends/cpu/simd/tile.h>
#include <ferry/core/kernels.h>

namespace ferry::cpu {
namespace {

/// `count` things in the fewest parts of at most `largest`, as equal as can be.
struct EvenParts {
  EvenParts(Index count, Index largest)
      : parts(count <= largest ? 1 : ceil_div(count, largest)),
        small(parts == 1 ? count : count / parts),
        larger(count - small * parts) {}

  Index size(Index part) const { return small + (part < larger ? 1 : 0); }
  Index start(Index part) const { return part * small + std::min(part, larger); }

  Index parts, small, larger;
};

/// The left operand in blocks. One stays in the second-level cache, with the next, while the panels
/// go by. Their depth decides the order of the sums, so it must not depend on which rows a thread
/// has.
template <class T>
class Blocks {
 public:
  Blocks(const Matrix<T>& a, const Panels<T>& b)
      : depths(a.columns, depth_for(a, b)),
        rows(a.rows, depths.size(0) > 256 ? 16 * tile_rows : 32 * tile_rows),
        a_(a) {}

  /// The row block and the depth block that come `stage`-th.
  std::pair<Index, Index> place_of(Index stage) const {
    if (depths.parts == 1) return {stage, 0};  // a thin product would notice the division
    return {stage / depths.parts, stage % depths.parts};
  }

  Matrix<T> at(Index row_block, Index depth_block) const {
    return {a_.at(rows.start(row_block), depths.start(depth_block)), rows.size(row_block),
            depths.size(depth_block), a_.row_stride, a_.column_stride};
  }

  void fetch_after(Index row_block, Index depth_block, Lookahead& lookahead) const {
    if (++depth_block == depths.parts) depth_block = 0, ++row_block;
    if (row_block == rows.parts) return;
    const Matrix<T> next = at(row_block, depth_block);
    if (next.column_stride == 1) {
      lookahead.add_strips(next.data, next.rows, next.columns, next.row_stride);
    } else {
      lookahead.add_strips(next.data, next.columns, next.rows, next.column_stride);
    }
  }

  EvenParts depths, rows;

 private:
  /// A transposed left operand takes a cache line for each step in depth. So its tiles do best if
  /// they and the panel stay in the first-level cache.
  static Index depth_for(const Matrix<T>& a, const Panels<T>& b) {
    if (a.column_stride == 1) return deepest_block;
    const Index usual = a.column_stride * sizeof(T) < 4096 ? 256 : 128;
    constexpr Index cached = (16 << 10) / (panel_width<T> * sizeof(T));
    return b.has_wide_gaps ? usual : std::min(usual, cached);
  }

  Matrix<T> a_;
};

/// A transposed left operand whose columns are this many bytes apart would crowd a few cache sets
/// or touch too many pages, so it is copied.
constexpr bool is_awkward_stride(std::size_t bytes) { return bytes % 4096 == 0 || bytes > 8192; }

template <class T>
constexpr Index compact_stride = 32 * tile_rows + lanes<T>;  // no power of two, to use every set

template <class T>
Matrix<T> compact(const Matrix<T>& a, T* scratch) {
  copy_lines(a.data, a.column_stride, a.columns, a.rows, scratch, compact_stride<T>);
  return {scratch, a.rows, a.columns, 1, compact_stride<T>};
}

/// With few rows, loading the panels takes longer than the arithmetic.
template <class T>
double product_cycles(Index rows, Index columns, Index depth) {
  return 0.5 * std::max<Index>(rows, 4) * ceil_div(columns, lanes<T>) * depth;
}

/// The panels that a thread has, which the blocks pass in stages.
struct Share : Piece {
  /// An idle thread gets half of those from `panel` on, for this stage and all that follow.
  void offer(Index panel) {
    const Index spare = (end - panel) / 2;
    if (!relief || !relief->wants(spare * cycles_per_panel * (stages - stage))) return;
    relief->give({end - spare, end, stage, part});
    end -= spare;
  }

  Relief* relief = nullptr;
  Index stages = 0;
  double cycles_per_panel = 0;
};

/// The tiles that start at `top` and `k` in the left operand, for the panels [panel, end).
template <class T>
[[gnu::always_inline]] inline Tiles<T> tiles_at(const Product<T>& product, const Matrix<T>& left,
                                                Index top, Index k, Index panel, Index end) {
  const auto& [a, b, c, bias, accumulate] = product;
  const Index column = panel * panel_width<T>;
  const Index columns = std::min(end * panel_width<T>, c.columns) - column;
  const bool adds_to_c = accumulate || k > 0;
  T* out = c.at(top, column);
  return {.a = left.data,
          .a_row_stride = left.row_stride,
          .a_column_stride = left.column_stride,
          .b = b.at(panel, k),
          .b_row_stride = b.row_stride,
          .b_panel_stride = b.panel_stride,
          .c = out,
          .c_row_stride = c.row_stride,
          .addend = adds_to_c ? out
                    : bias    ? bias + column
                              : nullptr,
          .addend_row_stride = adds_to_c ? c.row_stride : 0,
          .depth = left.columns,
          .packets = ceil_div(columns, lanes<T>),
          .last_width = static_cast<int>((columns - 1) % lanes<T> + 1)};
}

/// One block of the left operand, with its place in it, times a thread's panels.
template <class T>
void multiply_block(const Product<T>& product, const Matrix<T>& block, Index top, Index k,
                    Share& share, Lookahead& lookahead) {
  const auto& [a, b, c, bias, accumulate] = product;
  const Index first = share.begin;
  const Index& last = share.end;
  const Index at_once = panels_per_tile(a.rows);
  const auto ends_wide = [&] {
    return at_once == 1 && last - first > 1 &&
           product.c.columns - (last - 1) * panel_width<T> <= lanes<T>;
  };
  const EvenParts usual_tiles(block.rows, tile_rows);
  lookahead.spread_over(usual_tiles.parts * (last - first - (ends_wide() ? 1 : 0)), block.columns);
  const Index next_k = k + block.columns < a.columns ? k + block.columns : 0;

  for (Index panel = first, end = 0; panel < last; panel = end) {
    share.offer(panel);
    const bool wide = ends_wide() && panel + 2 == last;
    end = wide ? last : std::min(panel + at_once, last);
    const EvenParts tiles = wide ? EvenParts(block.rows, wide_tile_rows) : usual_tiles;
    const T* next = end < last ? b.at(end, k) : b.at(first, next_k);
    for (Index part = 0, stop = 0; part < tiles.parts; part = stop) {
      stop = part < tiles.larger ? tiles.larger : tiles.parts;
      const Index start = tiles.start(part);
      Tiles<T> alike = tiles_at(product, block.row_range(start, 1), top + start, k, panel, end);
      alike.first = part, alike.last = stop, alike.b_upcoming = next - alike.b;
      tile_kernel<T>(tiles.size(part), alike.packets)(alike, lookahead);
    }
  }
}

/// All rows of `a` and `c`, and a thread's panels.
template <class T>
void multiply_panels(const Product<T>& product, Share share, Lookahead& lookahead) {
  const Matrix<T>& a = product.a;
  const Blocks<T> blocks(a, product.b);
  std::optional<Storage> scratch;
  if (a.row_stride == 1 && is_awkward_stride(a.column_stride * sizeof(T))) {
    scratch.emplace(Device::cpu(), compact_stride<T> * blocks.depths.size(0) * sizeof(T));
  }
  share.stages = blocks.rows.parts * blocks.depths.parts;
  share.cycles_per_panel =
      product_cycles<T>(blocks.rows.small, panel_width<T>, blocks.depths.small);
  for (; share.stage < share.stages; ++share.stage) {
    const auto [row_block, depth_block] = blocks.place_of(share.stage);
    Matrix<T> block = blocks.at(row_block, depth_block);
    if (scratch) block = compact(block, reinterpret_cast<T*>(scratch->address()));
    blocks.fetch_after(row_block, depth_block, lookahead);
    multiply_block(product, block, blocks.rows.start(row_block), blocks.depths.start(depth_block),
                   share, lookahead);
  }
}

/// One short row, as a recurrent layer has for each step of a single sequence. Cutting it into
/// blocks would take a fifth as long as multiplying it.
template <class T>
void multiply_row(const Product<T>& product, Lookahead& lookahead) {
  for (Index panel = 0; panel * panel_width<T> < product.c.columns; panel += panels_per_tile(1)) {
    const Tiles<T> tile = tiles_at(product, product.a, 0, 0, panel, panel + panels_per_tile(1));
    tile_kernel<T>(1, tile.packets)(tile, lookahead);
  }
}

/// For one column, which would leave all lanes of a tile but one idle.
template <class T>
[[gnu::flatten]] void multiply_vector(const Matrix<T>& a, const T* b, const Matrix<T>& c,
                                      const T* bias, bool accumulate) {
  parallel_for(c.rows, 10 + 2.0 * a.columns / lanes<T>, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      Packet<T> even = 0;
      Packet<T> odd = 0;
      for_packets<T>(a.columns, [&, x = a.at(row, 0)](Index k, auto width) {
        even = std::exchange(odd, multiply_add(load(x + k, width), load(b + k, width), even));
      });
      T& out = *c.at(row, 0);
      out = simd::predux((even + odd).raw) + (accumulate ? out : bias ? *bias : 0);
    }
  });
}

/// How many columns are better formed as rows: those that fill little of their packet, if the
/// left operand is transposed, and so can serve as the right one while it is in the cache.
template <class T>
Index stray_columns(const Gemm& call) {
  const Index columns = call.c.size(1);
  const bool pays = call.a.size(0) >= 4 * lanes<T> && call.a.stride(0) == 1 &&
                    call.a.bytes() >= (32 << 10) && call.a.bytes() <= private_cache &&
                    columns > lanes<T> && columns % lanes<T> <= lanes<T> / 4;
  return pays && !call.bias ? columns % lanes<T> : 0;
}

void multiply_apart(const Gemm& call, Index strays) {
  const auto& [a, b, c, bias, accumulate] = call;
  const Index others = c.size(1) - strays;
  kernel::gemm({a, b.narrow(1, 0, others), c.narrow(1, 0, others), nullptr, accumulate});
  const Array sums = kernel::matmul(b.narrow(1, others, strays).transposed(), a.transposed());
  const Array place = c.narrow(1, others, strays).transposed();
  accumulate ? kernel::map_into<formula::Add>({&place}, place, sums)
             : kernel::copy_into(place, sums);
}

/// Threads form a grid over c, in the shape that has each of them read least of a and b without
/// leaving one much more to do than the others. This is its number of columns.
template <class T>
Index grid_columns(const Matrix<T>& c, Index parts) {
  const Index panels = ceil_div(c.columns, panel_width<T>);
  const auto cost = [&](Index across) {
    constexpr Index reading = 8;  // what an element of an operand costs, in multiply-adds
    const Index rows = ceil_div(c.rows, parts / across);
    const Index columns = std::min(c.columns, ceil_div(panels, across) * panel_width<T>);
    return std::max<Index>(rows, 4) * columns + reading * (rows + columns);
  };
  Index best = 1;
  for (Index across = 2; across <= parts; ++across) {
    if (parts % across == 0 && cost(across) < cost(best)) best = across;
  }
  return best;
}

template <class T>
[[gnu::noinline]] void multiply_in_parts(const Product<T>& product, Index parts, double cycles) {
  const Index panels = ceil_div(product.c.columns, panel_width<T>);
  const Index across = grid_columns(product.c, parts);
  const Index down = parts / across;
  Relief relief(cycles);
  const auto run = [&](const Piece& piece) {
    const Index top = product.c.rows * (piece.part / across) / down;
    const Index rows = product.c.rows * (piece.part / across + 1) / down - top;
    Lookahead lookahead;
    if (rows > 0 && piece.begin < piece.end)
      multiply_panels(product.row_range(top, rows), {piece, &relief}, lookahead);
  };
  parallel_for(parts, parts * fewest_cycles_if_far, [&](Index begin, Index end) {
    for (Index part = begin; part < end; ++part) {
      const Index column = part % across;
      relief.run({panels * column / across, panels * (column + 1) / across, 0, part}, run);
    }
  });
}

}  // namespace

template <class T>
void multiply_alone(const Product<T>& product, Lookahead& lookahead) {
  const Matrix<T>& a = product.a;
  if (a.rows == 1 && a.column_stride == 1 && a.columns <= deepest_block)
    return multiply_row(product, lookahead);
  multiply_panels(product, {{0, ceil_div(product.c.columns, panel_width<T>)}}, lookahead);
}

template <class T>
void multiply(const Product<T>& product) {
  const auto& [a, b, c, bias, accumulate] = product;
  const double cycles = product_cycles<T>(c.rows, c.columns, a.columns);
  // However few the rows, weights that overflow one core's cache are worth sharing out.
  const Index caches = ceil_div(c.columns * a.columns, private_cache / sizeof(T));
  const Index parts =
      std::max(parts_for(cycles), caches > 1 ? std::min<Index>(caches, threads()) : 1);
  if (parts > 1) return multiply_in_parts(product, parts, cycles);
  const FlushDenormals flush;
  Lookahead lookahead;
  multiply_alone(product, lookahead);
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);
template void multiply_alone(const Product<float>&, Lookahead&);
template void multiply_alone(const Product<double>&, Lookahead&);

void CpuBackend::gemm(const Gemm& call) {
  with_floating(call.c.dtype(), [&]<class T>() {
    const auto a = Matrix<T>::of(call.a);
    const auto c = Matrix<T>::of(call.c);
    const T* bias = call.bias ? call.bias->host_data<T>() : nullptr;
    const auto b = Matrix<T>::of(call.b);
    if (call.c.rank() == 2 && c.columns == 1 && a.column_stride == 1 && b.row_stride == 1) {
      multiply_vector(a, b.data, c, bias, call.accumulate);
      return;
    }
    if (call.c.rank() == 2) {
      if (const Index strays = stray_columns<T>(call)) return multiply_apart(call, strays);
      multiply<T>({a, Panels<T>::of(call.b, c.rows), c, bias, call.accumulate});
      return;
    }
    const double cycles = 200 + product_cycles<T>(c.rows + 4, c.columns, a.columns);
    parallel_for(call.c.size(0), cycles, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        multiply<T>({a.moved(i * call.a.stride(0)),
                     Panels<T>::of(b.moved(i * call.b.stride(0)), c.rows, call.b.storage()),
                     c.moved(i * call.c.stride(0)), bias, call.accumulate});
      }
    });
  });
}

}  // namespace ferry::cpu
