// Matrix products. Eigen's own repacks both operands at every call, which costs a recurrent step as
// much as the arithmetic; this one reads the left operand in place and the right one from panels.
#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/gemm.h>
#include <ferry/backends/cpu/parallel.h>

namespace ferry::cpu {
namespace {

// A block of the left operand stays in the second-level cache while the panels go by.
constexpr Index block_depth = 256;
constexpr Index block_rows = 32 * tile_rows;

template <class T>
struct Tile {
  const T* a;
  Index a_row_stride, a_column_stride;
  const T* b;
  Index b_row_stride, b_panel_stride;
  const T* upcoming;  ///< a part of the next panel, to fetch meanwhile
  T* c;
  Index c_row_stride;
  const T* addend;  ///< c, a bias with a stride of 0, or null
  Index addend_row_stride;
  Index depth;
  int last_width;  ///< of the last packet in each row
};

template <class T, int Rows, int Packets>
[[gnu::flatten]] void multiply_tile(const Tile<T>& tile) {
  constexpr int width = lanes<T>;
  Packet<T> sums[Rows][Packets];
#pragma GCC unroll 16
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 16
    for (int j = 0; j < Packets; ++j) {
      sums[i][j] = 0;
      __builtin_prefetch(tile.c + i * tile.c_row_stride + j * width, 1);
    }
  }

  const T* a = tile.a;
  const T* b = tile.b;
  for (Index k = tile.depth; k > 0; --k, a += tile.a_column_stride, b += tile.b_row_stride) {
    if (Rows > 2) __builtin_prefetch(tile.upcoming + (tile.depth - k) * width, 0, 2);
    Packet<T> right[Packets];
#pragma GCC unroll 16
    for (int j = 0; j < Packets; ++j)
      right[j] = load(b + j / tile_packets * tile.b_panel_stride + j % tile_packets * width);
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const Packet<T> left = a[i * tile.a_row_stride];
#pragma GCC unroll 16
      for (int j = 0; j < Packets; ++j) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
    }
  }

  const auto finish = [&sums, tile](auto last_width) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows; ++i) {
      const auto put = [&](int j, auto count) {
        Packet<T> sum = sums[i][j];
        if (tile.addend)
          sum = sum + load(tile.addend + i * tile.addend_row_stride + j * width, count);
        store(tile.c + i * tile.c_row_stride + j * width, sum, count);
      };
#pragma GCC unroll 16
      for (int j = 0; j < Packets - 1; ++j) put(j, Whole{});
      put(Packets - 1, last_width);
    }
  };
  if (tile.last_width == width) {
    finish(Whole{});
  } else {
    finish(tile.last_width);
  }
}

/// A thin tile takes several panels at once, to have enough independent sums to hide their latency.
constexpr int panels_per_tile(Index rows) {
  return rows == 1 ? 12 / tile_packets : rows == 2 ? 2 : 1;
}

constexpr int most_packets = panels_per_tile(1) * tile_packets;

template <class T, int Rows, int Packets>
constexpr void (*tile_kernel())(const Tile<T>&) {
  if constexpr (Packets <= panels_per_tile(Rows) * tile_packets)
    return multiply_tile<T, Rows, Packets>;
  return nullptr;
}

template <class T>
constexpr auto tile_kernels = []<int... I>(std::integer_sequence<int, I...>) {
  return std::array{tile_kernel<T, I / most_packets + 1, I % most_packets + 1>()...};
}(std::make_integer_sequence<int, tile_rows * most_packets>{});

/// `count` things in the fewest parts of at most `largest`, as equal as can be.
struct EvenParts {
  EvenParts(Index count, Index largest)
      : parts(ceil_div(count, largest)),
        small(parts == 1 ? count : count / parts),
        larger(count - small * parts) {}

  Index size(Index part) const { return small + (part < larger ? 1 : 0); }
  Index start(Index part) const { return part * small + std::min(part, larger); }

  Index parts, small, larger;
};

/// A transposed left operand would touch a new page at every step of the tile kernel.
template <class T>
Matrix<T> compact(const Matrix<T>& a, T* scratch) {
  constexpr Index stride = block_rows + lanes<T>;  // no power of two, to use every cache set
  copy_lines(a.data, a.column_stride, a.columns, a.rows, scratch, stride);
  return {scratch, a.rows, a.columns, 1, stride};
}

/// One thread's share: all rows of `a` and `c`, and the panels [first, last).
template <class T>
void multiply_panels(const Matrix<T>& a, const Panels<T>& b, const Matrix<T>& c, const T* bias,
                     bool accumulate, Index first, Index last) {
  const EvenParts row_blocks(a.rows, block_rows);
  const EvenParts depth_blocks(a.columns, block_depth);
  const Index panels = panels_per_tile(a.rows);
  std::optional<Storage> scratch;
  if (a.row_stride == 1 && a.column_stride > block_rows + lanes<T>) {
    scratch.emplace(Device::cpu(), (block_rows + lanes<T>)*depth_blocks.size(0) * sizeof(T));
  }

  for (Index row_block = 0; row_block < row_blocks.parts; ++row_block) {
    const Index top = row_blocks.start(row_block);
    const EvenParts tiles(row_blocks.size(row_block), tile_rows);
    for (Index depth_block = 0; depth_block < depth_blocks.parts; ++depth_block) {
      const Index k = depth_blocks.start(depth_block);
      Matrix<T> left{a.at(top, k), row_blocks.size(row_block), depth_blocks.size(depth_block),
                     a.row_stride, a.column_stride};
      if (scratch) left = compact(left, reinterpret_cast<T*>(scratch->address()));
      const bool adds_to_c = accumulate || k > 0;

      for (Index panel = first; panel < last; panel += panels) {
        const Index column = panel * panel_width<T>;
        const Index columns =
            std::min(std::min(panels, last - panel) * panel_width<T>, c.columns - column);
        const Index packets = ceil_div(columns, lanes<T>);
        const T* panel_data = b.data + panel * b.panel_stride + k * b.row_stride;
        const T* next = panel + 1 < last ? panel_data + b.panel_stride
                        : depth_block + 1 < depth_blocks.parts
                            ? b.data + first * b.panel_stride + (k + left.columns) * b.row_stride
                            : panel_data;
        for (Index part = 0; part < tiles.parts; ++part) {
          T* out = c.at(top + tiles.start(part), column);
          tile_kernels<T>[(tiles.size(part) - 1) * most_packets + packets - 1](
              {.a = left.at(tiles.start(part), 0),
               .a_row_stride = left.row_stride,
               .a_column_stride = left.column_stride,
               .b = panel_data,
               .b_row_stride = b.row_stride,
               .b_panel_stride = b.panel_stride,
               .upcoming = next + part % tile_packets * left.columns * lanes<T>,
               .c = out,
               .c_row_stride = c.row_stride,
               .addend = adds_to_c ? out
                         : bias    ? bias + column
                                   : nullptr,
               .addend_row_stride = adds_to_c ? c.row_stride : 0,
               .depth = left.columns,
               .last_width = static_cast<int>(columns - (packets - 1) * lanes<T>)});
        }
      }
    }
  }
}

/// With few rows, loading the panels takes longer than the arithmetic.
template <class T>
double product_cycles(Index rows, Index columns, Index depth) {
  return 0.5 * std::max<Index>(rows, 4) * ceil_div(columns, lanes<T>) * depth;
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

}  // namespace

template <class T>
void multiply(const Matrix<T>& a, const Panels<T>& b, const Matrix<T>& c, const T* bias,
              bool accumulate) {
  const Index panels = ceil_div(c.columns, panel_width<T>);
  const double cycles = product_cycles<T>(c.rows, c.columns, a.columns);
  if (!is_worth_sharing(cycles)) {
    const FlushDenormals flush;
    multiply_panels(a, b, c, bias, accumulate, 0, panels);
    return;
  }
  // Threads share out the larger operand, and each reads all of the smaller one.
  const Index count = threads();
  const bool divide_well = ceil_div(panels, count) * panel_width<T> * count <= c.columns * 9 / 8;
  if (c.rows < c.columns && (divide_well || c.rows < 2 * tile_rows * count)) {
    parallel_for(panels, cycles / panels, [&](Index first, Index last) {
      multiply_panels(a, b, c, bias, accumulate, first, last);
    });
  } else {
    parallel_for(c.rows, cycles / c.rows, [&](Index first, Index last) {
      multiply_panels(a.row_range(first, last - first), b, c.row_range(first, last - first), bias,
                      accumulate, 0, panels);
    });
  }
}

template void multiply(const Matrix<float>&, const Panels<float>&, const Matrix<float>&,
                       const float*, bool);
template void multiply(const Matrix<double>&, const Panels<double>&, const Matrix<double>&,
                       const double*, bool);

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
      multiply(a, Panels<T>::of(call.b, c.rows), c, bias, call.accumulate);
      return;
    }
    const double cycles = 200 + product_cycles<T>(c.rows + 4, c.columns, a.columns);
    parallel_for(call.c.size(0), cycles, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        multiply(a.moved(i * call.a.stride(0)),
                 Panels<T>::of(b.moved(i * call.b.stride(0)), c.rows),
                 c.moved(i * call.c.stride(0)), bias, call.accumulate);
      }
    });
  });
}

}  // namespace ferry::cpu
