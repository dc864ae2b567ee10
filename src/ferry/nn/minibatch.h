// Cuts a data set in memory into batches, and makes tensors of their parts.
#pragma once

#include <ferry/core/random.h>
#include <ferry/ops/sequence.h>
#include <ferry/ops/shape.h>

#include <functional>

namespace ferry::nn {

/// Some examples of a data set, which must outlive it. A `part` is a member, such as
/// `&Review::words`, or a function of an example.
template <class Example>
class Minibatch {
 public:
  explicit Minibatch(std::vector<const Example*> examples) : examples_(std::move(examples)) {}

  Index size() const { return std::ssize(examples_); }
  const Example& operator[](Index i) const { return *examples_[i]; }

  /// [batch, ...], from a number or a tensor of each example.
  template <class Part = std::identity>
  Tensor stacked(Part part = {}) const {
    const auto parts = each(part);
    if constexpr (std::same_as<decltype(parts), const std::vector<Tensor>>) {
      return stack(parts);
    } else {
      return tensor(parts);
    }
  }

  /// [time, batch, ...], from a range of numbers or a tensor [time, ...] of each example.
  template <class Part = std::identity>
  PaddedBatch padded(Part part = {}, Scalar fill = 0, Padding side = Padding::right) const {
    return pad_sequences(each(part), fill, side);
  }

 private:
  template <class Part>
  auto each(Part& part) const {
    std::vector<std::remove_cvref_t<std::invoke_result_t<Part&, const Example&>>> parts;
    parts.reserve(examples_.size());
    for (const Example* example : examples_) parts.push_back(std::invoke(part, *example));
    return parts;
  }

  std::vector<const Example*> examples_;
};

/// A container that is not a temporary, or a span: a batch points into it.
template <class T>
concept DataSet =
    std::ranges::random_access_range<T> && std::ranges::sized_range<T> &&
    std::ranges::borrowed_range<T> && std::is_lvalue_reference_v<std::ranges::range_reference_t<T>>;

namespace batching {

/// The positions of `keys`, sorted by key and cut into groups of `size`. A generator shuffles the
/// positions of equal keys, and the groups.
std::vector<std::vector<Index>> grouped(const std::vector<Index>& keys, Index size,
                                        Generator* shuffler);

template <class Examples>
auto cut(Examples& examples, Index size, const auto& key_of, Generator* shuffler) {
  using Example = std::ranges::range_value_t<Examples>;
  std::vector<Index> keys;
  keys.reserve(std::ranges::size(examples));
  for (const Example& example : examples) keys.push_back(key_of(example));
  std::vector<Minibatch<Example>> batches;
  for (const std::vector<Index>& group : grouped(keys, size, shuffler)) {
    std::vector<const Example*> chosen;
    chosen.reserve(group.size());
    for (const Index i : group) chosen.push_back(&std::ranges::begin(examples)[i]);
    batches.emplace_back(std::move(chosen));
  }
  return batches;
}

inline constexpr auto same_key = [](const auto&) { return 0; };

inline Index length_of(const Tensor& sequence) { return sequence.size(0); }
Index length_of(const std::ranges::sized_range auto& sequence) {
  return std::ranges::ssize(sequence);
}

}  // namespace batching

// Each of these gives a vector of Minibatch that holds every example once. One may be short.

template <DataSet Examples>
auto ordered_batches(Examples&& examples, Index size) {
  return batching::cut(examples, size, batching::same_key, nullptr);
}

template <DataSet Examples>
auto shuffled_batches(Examples&& examples, Index size, Generator& generator = default_generator()) {
  return batching::cut(examples, size, batching::same_key, &generator);
}

/// Shuffled, with examples together whose `sequence` is about as long, so there is little padding.
template <DataSet Examples, class Part = std::identity>
auto bucketed_batches(Examples&& examples, Index size, Part sequence = {},
                      Generator& generator = default_generator()) {
  const auto length = [&sequence](const auto& example) {
    return batching::length_of(std::invoke(sequence, example));
  };
  return batching::cut(examples, size, length, &generator);
}

}  // namespace ferry::nn
