#include <ferry/core/error.h>
#include <ferry/core/gradient.h>
#include <ferry/core/kernels.h>

namespace ferry {
namespace {

// A product at least this deep runs at full speed alone; thinner ones are gathered up to the
// second.
constexpr Index deep_enough = 256;
constexpr Index most_waiting = 1024;

}  // namespace

Array Gradient::dense() { return defined() ? kernel::contiguous(value()) : Array(); }

Array Gradient::dense_or_zeros(const Array& model, const Shape& shape) {
  return defined() ? dense() : kernel::zeros_like(model, shape);
}

Gradient& Gradient::operator+=(Array term) {
  if (!sum_.defined()) {
    sum_ = std::move(term);
    return *this;
  }
  if (!sum_.is_exclusive()) std::swap(sum_, term);
  if (sum_.is_exclusive()) {
    kernel::map_into<formula::Add>({&sum_}, sum_, term);
  } else {
    sum_ = kernel::map<formula::Add>(sum_, term);
  }
  return *this;
}

void Gradient::add_product(const Array& a, const Array& b) {
  const Index depth = a.size(-1);
  if (depth >= deep_enough) {
    add_product_now(a, b);
    return;
  }
  lefts_.push_back(a.transposed());
  rights_.push_back(b);
  waiting_depth_ += depth;
  if (waiting_depth_ >= most_waiting) multiply_out();
}

const Array& Gradient::buffer(const Array& model, const Shape& shape) {
  if (!sum_.defined()) {
    sum_ = kernel::zeros_like(model, shape);
  } else if (!sum_.is_exclusive()) {
    sum_ = kernel::copy(sum_);
  }
  return sum_;
}

void Gradient::multiply_out() {
  const auto lefts = std::exchange(lefts_, {});
  const auto rights = std::exchange(rights_, {});
  waiting_depth_ = 0;
  const int summed = lefts.front().rank() - 2;
  add_product_now(kernel::cat(lefts, summed).transposed(), kernel::cat(rights, summed));
}

void Gradient::add_product_now(const Array& a, const Array& b) {
  if (sum_.defined()) {
    kernel::gemm({.a = a, .b = b, .c = buffer(a, sum_.shape()), .accumulate = true});
  } else {
    sum_ = kernel::matmul(a, b);
  }
}

void Saved::changed() const {
  fail("backward: a tensor of shape ", array_.shape(),
       " was changed after the forward pass that used it; call backward before an optimizer step, "
       "a load or an assignment");
}

}  // namespace ferry
