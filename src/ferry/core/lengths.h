#pragma once

#include <ferry/core/shape.h>

#include <initializer_list>
#include <vector>

namespace ferry {

/// Which end of a short sequence is filled up.
enum class Padding : std::uint8_t { right, left };

/// The true length of each sequence in a padded batch, in any order. They are host integers and
/// stay on the host, whatever device the batch is on.
class Lengths {
 public:
  Lengths() = default;
  Lengths(std::initializer_list<Index> values) : values_(values) {}
  Lengths(std::vector<Index> values, Padding padding = Padding::right)
      : values_(std::move(values)), padding_(padding) {}

  Index size() const { return static_cast<Index>(values_.size()); }
  Index operator[](Index sequence) const { return values_[sequence]; }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }
  Padding padding() const { return padding_; }

  /// The first real step of a sequence in a batch of `steps` steps.
  Index first_step(Index sequence, Index steps) const {
    return padding_ == Padding::left ? steps - values_[sequence] : 0;
  }

  /// Throws unless they describe a batch of that size.
  void check(std::string_view op, Index steps, Index batch) const;

  friend bool operator==(const Lengths&, const Lengths&) = default;

 private:
  std::vector<Index> values_;
  Padding padding_ = Padding::right;
};

}  // namespace ferry
