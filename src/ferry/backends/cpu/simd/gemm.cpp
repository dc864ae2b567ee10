// Matrix products: which way to take, and how threads share one out.
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/gemm.h>
#include <ferry/core/kernels.h>

namespace ferry::cpu {
namespace {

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
    if (rows > 0 && piece.begin < piece.end)
      multiply_piece(product.row_range(top, rows), piece, relief);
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
