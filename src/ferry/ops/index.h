// Ops that take or give positions. Ids are int32 or int64, and one that is out of range is an
// exception on every device.
#pragma once

#include <ferry/core/tensor.h>

#include <optional>

namespace ferry {

/// The rows of `table` [count, width] for ids of any shape: [ids..., width].
/// The row of the `padding` id gets no gradient.
Tensor lookup(const Tensor& table, const Tensor& ids, std::optional<Index> padding = {});

/// The entries of `x` along `axis` that a vector of ids names.
Tensor index_select(const Tensor& x, int axis, const Tensor& ids);
/// `x`, with entry j of `values` along `axis` added to entry ids[j].
Tensor index_add(const Tensor& x, int axis, const Tensor& ids, const Tensor& values);

/// For axis 1: result[i, j] = x[i, ids[i, j]]. The ids have the shape of `x`, but for `axis`.
Tensor gather(const Tensor& x, int axis, const Tensor& ids);
/// The reverse: `x`, with values[i, j] added to [i, ids[i, j]].
Tensor scatter_add(const Tensor& x, int axis, const Tensor& ids, const Tensor& values);

/// float32 [ids..., classes].
Tensor one_hot(const Tensor& ids, Index classes);

struct TopK {
  Tensor values;
  Tensor indices;  ///< int64
};

/// The k largest along `axis`, in falling order. Of equal values the earlier comes first.
TopK top_k(const Tensor& x, Index k, int axis = -1);
Tensor argmax(const Tensor& x, int axis = -1);
Tensor argmin(const Tensor& x, int axis = -1);

/// Throws unless every id is in [0, count).
void check_id_range(std::string_view op, const Tensor& ids, Index count);
/// The same for a loss's targets, which may also be `ignored`. Gives them back with those set to 0.
Tensor checked_classes(std::string_view op, const Tensor& targets, Index count,
                       std::optional<Index> ignored);

}  // namespace ferry
