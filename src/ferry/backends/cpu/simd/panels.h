// The right operand of a product, in the form that the tile kernel reads.
#pragma once

#include <ferry/backends/cpu/simd/packet.h>
#include <ferry/core/array.h>

namespace ferry::cpu {

// A tile's sums fill the vector registers, but for one row of the panel and one broadcast.
inline constexpr int tile_rows = 6;
inline constexpr int tile_packets = EIGEN_ARCH_DEFAULT_NUMBER_OF_REGISTERS >= 32 ? 4 : 2;

template <class T>
inline constexpr Index panel_width = Index{tile_packets} * lanes<T>;

template <class T>
struct Matrix {
  T* data;
  Index rows, columns, row_stride, column_stride;

  /// The last two axes of an array: its first matrix, if it is a batch.
  static Matrix of(const Array& array) {
    const Index columns = array.size(-1);
    return {array.host_data<T>(), array.size(-2), columns, array.stride(-2),
            columns == 1 ? 1 : array.stride(-1)};
  }

  static Matrix row(T* data, Index columns) { return {data, 1, columns, columns, 1}; }

  T* at(Index row, Index column) const { return data + row * row_stride + column * column_stride; }
  Matrix moved(Index elements) const {
    return {data + elements, rows, columns, row_stride, column_stride};
  }
  Matrix transposed() const {
    return {data, columns, rows, column_stride, rows == 1 ? 1 : row_stride};
  }
  Matrix row_range(Index first, Index count) const {
    return {at(first, 0), count, columns, row_stride, column_stride};
  }
};

/// Strips of `panel_width` columns whose rows can be read as whole packets.
template <class T>
struct Panels {
  const T* data;
  Index panel_stride, row_stride;
  std::shared_ptr<Storage> owner;  ///< null when they are the matrix's own memory
  /// Whether the rows, read in place, are so far apart that they crowd a few sets of the
  /// first-level cache. The order of some sums depends on it, so packing for lack of room does not
  /// change it.
  bool has_wide_gaps = false;

  const T* at(Index panel, Index row) const {
    return data + panel * panel_stride + row * row_stride;
  }

  /// For products with `rows` rows in all. It packs the matrix unless that cannot pay. A parameter
  /// is packed once for each of its values.
  static Panels of(const Array& matrix, Index rows);
  static Panels of_transposed(const Array& matrix, Index rows);
  static Panels of(const Matrix<T>& matrix, Index rows, const Storage& storage);
};

}  // namespace ferry::cpu
