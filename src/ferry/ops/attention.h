#pragma once

#include <ferry/core/traverse.h>

namespace ferry {

struct Attended {
  Tensor output;
  Tensor weights;  ///< how much each query took from each source step; the source is the last axis
  FERRY_MEMBERS(output, weights);
};

/// softmax(queries keys') values in one step, with no scaling. All three are batch-major: [batch,
/// steps or source, width]. `padding` [batch, source] is true to hide; a query that sees nothing
/// gives zeros. The layers in <ferry/nn/attention.h> are the convenient way to call it.
Attended dot_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       const Tensor& padding = {});

}  // namespace ferry
