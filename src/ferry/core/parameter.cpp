#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/leaf.h>
#include <ferry/core/parameter.h>

namespace ferry {

Parameter::Parameter(Tensor value, bool trainable) : Tensor(std::move(value)) {
  const bool unshared = state_.use_count() == 1 && array().is_exclusive();
  state_ = Tensor(unshared ? array() : kernel::copy(array())).state_;
  state().leaf = std::make_shared<Leaf>();
  array().storage().keep_layouts();
  set_requires_grad(trainable);
}

void Parameter::tie(const Parameter& other) {
  if (defined() && shape() != other.shape()) {
    fail("tie: the shapes ", shape(), " and ", other.shape(), " differ");
  }
  state_ = other.state_;
}

Parameter Parameter::clone() const {
  return defined() ? Parameter(*this, requires_grad()) : Parameter();
}

}  // namespace ferry
