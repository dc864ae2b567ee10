#pragma once

#include <ferry/core/array.h>

#include <vector>

namespace ferry {

/// The sum of what the users of one value send back. It adds in place wherever it can.
class Gradient {
 public:
  /// False until something has been added.
  bool defined() const { return sum_.defined() || !lefts_.empty(); }

  const Array& value() {
    if (!lefts_.empty()) multiply_out();
    return sum_;
  }

  /// The value as a contiguous array, or else undefined.
  Array dense();
  /// The same, or else zeros of `shape` that are like `model`.
  Array dense_or_zeros(const Array& model, const Shape& shape);

  Gradient& operator+=(Array term);

  /// Adds a b, for matrices or batches of them. Thin products wait and are multiplied as one, so a
  /// loop over time steps forms each weight's gradient in a few large products.
  void add_product(const Array& a, const Array& b);
  /// The same without waiting, for a value that has one user.
  void add_product_now(const Array& a, const Array& b);

  /// The sum as contiguous memory to add to; at first, zeros of `shape` that are like `model`.
  const Array& buffer(const Array& model, const Shape& shape);

 private:
  void multiply_out();

  Array sum_;
  std::vector<Array> lefts_, rights_;  // both with the summed axis first
  Index waiting_depth_ = 0;
};

/// An array that a backward function will need. Reading it after it was changed is an error.
class Saved {
 public:
  Saved() {}  // NOLINT(modernize-use-equals-default): as for Array
  Saved(const Array& array)
      : array_(array), version_(array.defined() ? array.storage().version() : 0) {}

  bool is_intact() const { return !array_.defined() || array_.storage().version() == version_; }
  void check() const {
    if (!is_intact()) changed();
  }

  const Array& operator*() const {
    check();
    return array_;
  }
  const Array* operator->() const { return &**this; }

 private:
  [[noreturn]] void changed() const;

  Array array_;
  std::uint64_t version_ = 0;
};

}  // namespace ferry
