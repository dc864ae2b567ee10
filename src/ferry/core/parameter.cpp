#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/leaf.h>
#include <ferry/core/parameter.h>

namespace ferry {

Parameter::Parameter(const Tensor& value, bool trainable) : Tensor(kernel::copy(value.array())) {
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
