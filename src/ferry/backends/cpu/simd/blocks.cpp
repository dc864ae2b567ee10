// One thread's part of a product. Eigen's own repacks both operands at every call, which costs a
// recurrent step as much as the arithmetic; this reads the left one in place and the right one from
// panels.
#include <ferry/backends/cpu/simd/gemm.h>
#include <ferry/backends/cpu/simd/tile.h>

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

/// A transposed left operand whose columns would crowd a few cache sets, or touch too many pages,
/// is copied into dense rows. A milder case needs many columns in the product to repay that.
template <class T>
bool is_awkward(const Product<T>& product) {
  const std::size_t gap = product.a.column_stride * sizeof(T);
  const bool is_severe = gap % page == 0 || gap > 2 * page;
  const bool is_mild = gap % (page / 4) == 0 || gap > page;
  return product.a.row_stride == 1 && (is_severe || (is_mild && product.c.columns >= 256));
}

/// The left operand in blocks. One stays in the second-level cache, with the next, while the panels
/// go by. Their depth decides the order of the sums, so it must not depend on which rows a thread
/// has.
template <class T>
class Blocks {
 public:
  explicit Blocks(const Product<T>& product)
      : depths(product.a.columns, depth_for(product)),
        rows(product.a.rows, depths.size(0) > 256 ? 16 * tile_rows : 32 * tile_rows),
        a_(product.a) {}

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
  static Index depth_for(const Product<T>& product) {
    const Matrix<T>& a = product.a;
    if (a.column_stride == 1) return deepest_block;
    const Index usual = a.column_stride * sizeof(T) < page ? 256 : 128;
    constexpr Index cached = (16 << 10) / (panel_width<T> * sizeof(T));
    return product.b.has_wide_gaps || is_awkward(product) ? usual : std::min(usual, cached);
  }

  Matrix<T> a_;
};

/// An odd number of packets, to use every cache set.
template <class T>
Index compact_stride(Index depth) {
  return (ceil_div(depth, lanes<T>) | 1) * lanes<T>;
}

template <class T>
Matrix<T> compact(const Matrix<T>& a, T* scratch) {
  const Index stride = compact_stride<T>(a.columns);
  for (Index k = 0; k < a.columns; k += lanes<T>) {
    transpose_strip(a.at(0, k), a.column_stride, a.columns - k, a.rows, scratch + k, stride,
                    Whole{});
  }
  return {scratch, a.rows, a.columns, stride, 1};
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
  const Index at_once = panels_per_tile(a.rows);
  const auto ends_wide = [&] {
    return at_once == 1 && share.end - share.begin > 1 &&
           product.c.columns - (share.end - 1) * panel_width<T> <= lanes<T>;
  };
  const EvenParts usual_tiles(block.rows, tile_rows);
  lookahead.spread_over(usual_tiles.parts * (share.end - share.begin - (ends_wide() ? 1 : 0)),
                        block.columns);
  const Index next_k = k + block.columns < a.columns ? k + block.columns : 0;

  for (Index panel = share.begin, end = 0; panel < share.end; panel = end) {
    share.offer(panel);
    const bool wide = ends_wide() && panel + 2 == share.end;
    end = wide ? share.end : std::min(panel + at_once, share.end);
    const EvenParts tiles = wide ? EvenParts(block.rows, wide_tile_rows) : usual_tiles;
    const T* next = end < share.end ? b.at(end, k) : b.at(share.begin, next_k);
    for (Index part = 0, stop = 0; part < tiles.parts; part = stop) {
      stop = part < tiles.larger ? tiles.larger : tiles.parts;
      const Index start = tiles.start(part);
      Tiles<T> alike = tiles_at(product, block.row_range(start, 1), top + start, k, panel, end);
      alike.first = part, alike.last = stop, alike.b_upcoming = next - alike.b;
      // In equal shares, since memory could not keep up with the first few tiles.
      alike.fetched_rows = block.columns / std::max<Index>(2, tiles.parts / tile_packets);
      tile_kernel<T>(tiles.size(part), alike.packets)(alike, lookahead);
    }
  }
}

/// All rows of `a` and `c`, and a thread's panels.
template <class T>
void multiply_panels(const Product<T>& product, Share share, Lookahead& lookahead) {
  const Blocks<T> blocks(product);
  std::optional<Storage> scratch;
  if (is_awkward(product)) {
    scratch.emplace(Device::cpu(),
                    blocks.rows.size(0) * compact_stride<T>(blocks.depths.size(0)) * sizeof(T));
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

}  // namespace

template <class T>
void multiply_alone(const Product<T>& product, Lookahead& lookahead) {
  const Matrix<T>& a = product.a;
  if (a.rows == 1 && a.column_stride == 1 && a.columns <= deepest_block)
    return multiply_row(product, lookahead);
  multiply_panels(product, {{0, ceil_div(product.c.columns, panel_width<T>)}}, lookahead);
}

template <class T>
void multiply_piece(const Product<T>& product, Piece piece, Relief& relief) {
  Lookahead lookahead;
  multiply_panels(product, {piece, &relief}, lookahead);
}

template void multiply_alone(const Product<float>&, Lookahead&);
template void multiply_alone(const Product<double>&, Lookahead&);
template void multiply_piece(const Product<float>&, Piece, Relief&);
template void multiply_piece(const Product<double>&, Piece, Relief&);

}  // namespace ferry::cpu
