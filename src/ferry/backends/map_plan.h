#pragma once

#include <ferry/core/backend.h>

namespace ferry {

/// An element-wise call as plain loops: broadcasting turned into strides, and axes merged wherever
/// every operand allows it. Axis 0 is the innermost. It is plain data, fit to be a kernel argument.
struct MapPlan {
  static constexpr int most_streams = 14;

  struct Stream {
    std::byte* data;  ///< null for a constant
    Scalar constant;
    DType dtype;
    Index strides[max_rank];
  };

  /// `address_of(array)` is the back end's way to the memory.
  template <class AddressOf>
  MapPlan(const Map& call, AddressOf address_of)
      : count(call.outputs.front()->count()),
        output_count(static_cast<int>(call.outputs.size())),
        stream_count(output_count + static_cast<int>(call.inputs.size())) {
    const Array* arrays[most_streams];
    bool flat = true;
    for (int i = 0; i < stream_count; ++i) {
      Stream& stream = streams[i];
      const Array* array = arrays[i] =
          i < output_count ? call.outputs[i] : call.inputs[i - output_count].array;
      stream.data = array ? address_of(*array) : nullptr;
      stream.dtype = array ? array->dtype() : call.compute;
      stream.strides[0] = array && array->count() == count ? 1 : 0;
      if (!array) stream.constant = call.inputs[i - output_count].constant;
      if (array && array->count() != 1) flat &= array->count() == count && array->is_contiguous();
    }
    sizes[0] = count;
    if (!flat) merge_axes(arrays);
  }

  /// Whether every operand is a constant or one dense run of `dtype`.
  bool is_dense_in(DType dtype) const {
    return rank == 1 && std::all_of(streams, streams + stream_count, [dtype](const Stream& stream) {
             return stream.dtype == dtype && (!stream.data || stream.strides[0] == 1);
           });
  }

  Index count;
  int output_count;
  int stream_count;
  int rank = 1;
  Index sizes[max_rank];
  Stream streams[most_streams];  ///< outputs first

 private:
  void merge_axes(const Array* const* arrays) {
    const Shape& shape = arrays[0]->shape();
    rank = 0;
    for (int from_end = 1; from_end <= shape.rank(); ++from_end) {
      const Index size = shape[shape.rank() - from_end];
      if (size == 1) continue;
      bool merges = rank > 0;
      for (int i = 0; i < stream_count; ++i) {
        const Array* array = arrays[i];
        const bool moves = array && from_end <= array->rank() && array->size(-from_end) > 1;
        Index* strides = streams[i].strides;
        strides[rank] = moves ? array->stride(-from_end) : 0;
        merges = merges && strides[rank] == strides[rank - 1] * sizes[rank - 1];
      }
      if (merges) {
        sizes[rank - 1] *= size;
      } else {
        sizes[rank++] = size;
      }
    }
  }
};

}  // namespace ferry
