#pragma once

#include <ferry/core/tensor.h>

namespace ferry {

/// A tensor that a model owns and an optimizer trains. It keeps its identity through moves between
/// devices and through loading. It cannot be copied, so weights are never shared by accident:
/// say `tie` or `clone`.
class Parameter : public Tensor {
 public:
  /// Absent, like the bias of a Linear that has none.
  Parameter() = default;
  /// Starts as a copy of `value`, or takes over its memory if nothing else refers to that.
  explicit Parameter(Tensor value, bool trainable = true);

  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  Parameter(Parameter&&) = default;
  Parameter& operator=(Parameter&&) = default;
  ~Parameter() = default;

  /// Gives up its own value and becomes the same parameter as `other`, which has the same shape.
  void tie(const Parameter& other);
  /// An independent parameter with the same value.
  [[nodiscard]] Parameter clone() const;
};

}  // namespace ferry
