#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/panels.h>
#include <ferry/core/layout_cache.h>

namespace ferry::cpu {
namespace {

/// Up to this many rows, a product reads each element of the matrix too seldom to repay packing.
constexpr Index most_rows_unpacked = 4 * tile_rows;
/// The same for a matrix that is four panels wide.
constexpr Index most_rows_with_gaps = 1024;
constexpr Index pack_depth = 64;

/// Rows [first, last) of the panel that starts at `column`, for a matrix with dense rows.
template <class T>
void copy_rows(const Matrix<T>& b, Index column, Index first, Index last, T* panel) {
  const Index columns = std::min(panel_width<T>, b.columns - column);
  copy_lines(b.at(first, column), b.row_stride, last - first, columns,
             panel + first * panel_width<T>, panel_width<T>);
}

/// The same for a matrix with dense columns.
template <class T>
void transpose_rows(const Matrix<T>& b, Index column, Index first, Index last, T* panel) {
  const Index columns = std::min(panel_width<T>, b.columns - column);
  for (Index left = 0; left < columns; left += lanes<T>) {
    transpose_strip(b.at(first, column + left), b.column_stride, columns - left, last - first,
                    panel + first * panel_width<T> + left, panel_width<T>, Whole{});
  }
}

template <class T>
std::shared_ptr<Storage> pack(const Matrix<T>& b) {
  const Index panels = ceil_div(b.columns, panel_width<T>);
  const Index pieces = ceil_div(b.rows, pack_depth);
  const Index panel_size = b.rows * panel_width<T>;
  auto packed = std::make_shared<Storage>(Device::cpu(), panels * panel_size * sizeof(T));
  // In the order of the source's memory.
  const bool dense_rows = b.column_stride == 1;
  parallel_for(panels * pieces, 1.5 * pack_depth * panel_width<T>, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index panel = dense_rows ? task % panels : task / pieces;
      const Index first = (dense_rows ? task / panels : task % pieces) * pack_depth;
      (dense_rows ? copy_rows<T> : transpose_rows<T>)(b, panel * panel_width<T>, first,
                                                      std::min(b.rows, first + pack_depth),
                                                      reinterpret_cast<T*>(packed->address()) +
                                                          panel * panel_size);
    }
  });
  return packed;
}

template <class T>
Panels<T> packed_panels(std::shared_ptr<Storage> storage, Index depth) {
  return {reinterpret_cast<const T*>(storage->address()), depth * panel_width<T>, panel_width<T>,
          std::move(storage)};
}

/// Whether its rows are as good as packed, even for a weight that many products read.
template <class T>
bool is_slim(const Matrix<T>& b) {
  return b.column_stride == 1 && b.row_stride <= 2 * panel_width<T> &&
         b.row_stride % lanes<T> == 0 && b.columns % lanes<T> == 0;
}

template <class T>
Panels<T> kept_or_new(const Matrix<T>& b, Index rows, const Storage& storage) {
  LayoutCache* cache = storage.layouts();
  if (!cache || is_slim(b)) return Panels<T>::of(b, rows, storage);
  const LayoutCache::Key key{reinterpret_cast<std::byte*>(b.data) - storage.address(), b.rows,
                             b.columns, b.row_stride, b.column_stride};
  return packed_panels<T>(cache->find_or_make(key, [&b] { return pack(b); }), b.rows);
}

}  // namespace

template <class T>
Panels<T> Panels<T>::of(const Matrix<T>& matrix, Index rows, const Storage& storage) {
  const bool is_wide = matrix.row_stride > 3 * panel_width<T>;
  const bool is_nearly_packed =
      matrix.row_stride % lanes<T> == 0 &&
      (!is_wide || (matrix.row_stride <= 4 * panel_width<T> && rows <= most_rows_with_gaps));
  const bool in_place =
      matrix.column_stride == 1 && (rows <= most_rows_unpacked || is_nearly_packed);
  // A row's last packet is read whole, so it must not pass the end of the memory.
  const T* end = matrix.at(matrix.rows - 1, ceil_div(matrix.columns, lanes<T>) * lanes<T>);
  const bool has_room =
      reinterpret_cast<const std::byte*>(end) <= storage.address() + storage.capacity();
  Panels panels = in_place && has_room
                      ? Panels{matrix.data, panel_width<T>, matrix.row_stride, nullptr}
                      : packed_panels<T>(pack(matrix), matrix.rows);
  panels.has_wide_gaps = in_place && is_wide;
  return panels;
}

template <class T>
Panels<T> Panels<T>::of(const Array& matrix, Index rows) {
  return kept_or_new(Matrix<T>::of(matrix), rows, matrix.storage());
}

template <class T>
Panels<T> Panels<T>::of_transposed(const Array& matrix, Index rows) {
  return kept_or_new(Matrix<T>::of(matrix).transposed(), rows, matrix.storage());
}

template struct Panels<float>;
template struct Panels<double>;

}  // namespace ferry::cpu
