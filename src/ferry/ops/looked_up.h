#pragma once

#include <ferry/core/layout_cache.h>
#include <ferry/core/tensor.h>

namespace ferry {

/// For each of `count` ids, the sum of the rows that have it.
Array sum_by_id(const Array& rows, const Array& ids, Index count);

/// What `lookup` notes on rows from a small table, as with characters. `linear` and the recurrent
/// layers can then multiply the table instead, and look the products up.
struct LookedUp {
  LookedUp(Tensor source, const Tensor& ids, const Array& rows)
      : table(std::move(source)),
        ids(ids),
        table_node(table.origin().node),
        values{table.array(), ids.array(), rows} {}

  /// Without gradients, a table up to this long is worth multiplying even for one row, since the
  /// product lasts until a weight changes.
  static constexpr Index longest_alphabet = 256;

  static bool repeats_rows(const Tensor& table, const Tensor& ids) {
    return ids.count() >= 2 * table.size(0);
  }
  bool repeats_rows() const { return repeats_rows(table, ids); }

  /// Whether `rows` still is what looking up again would give, history included.
  bool describes(const Tensor& rows) const {
    return !rows.is_leaf() && table.origin().node == table_node &&
           table.device() == rows.device() && table.dtype() == rows.dtype() &&
           std::ranges::all_of(values, &Saved::is_intact);
  }

  /// A copy of the table with zeros in the rows that were not looked up. Their gradient is 0, and a
  /// NaN in one would otherwise spoil that of a weight that multiplies it.
  Tensor used_rows() const;
  /// A copy of the ids as a vector, or of those at `positions`, that needs no further check.
  Tensor copy_ids(const Tensor& positions = {}) const;

  /// `make()`, the table's product with this weight and these biases, if that is being kept between
  /// calls. Otherwise undefined.
  Array kept_product(auto make, const Tensor& weight, const Tensor& first_bias,
                     const Tensor& second_bias) const {
    const auto lasts = [](const Tensor& x) { return !x.defined() || is_whole_weight(x); };
    if (!NoGrad::active() || !lasts(table) || !lasts(weight) || !lasts(first_bias) ||
        !lasts(second_bias)) {
      return {};
    }
    const auto stamp = [](const Tensor& x) { return x.defined() ? cache_of(x)->stamp() : 0; };
    const Array& w = weight.array();
    return cache_of(weight)->find_product(
        {stamp(table), stamp(first_bias), stamp(second_bias), table.size(0), w.size(0), w.size(1)},
        make);
  }

  Tensor table;  ///< detached if the lookup was not recorded; a padding row gets no gradient
  Tensor ids;
  std::shared_ptr<autograd::Node<Gradient>> table_node;
  std::array<Saved, 3> values;  ///< of the table, the ids and the result

 private:
  static LayoutCache* cache_of(const Tensor& x) { return x.array().storage().layouts(); }

  static bool is_whole_weight(const Tensor& x) {
    const Array& array = x.array();
    return cache_of(x) && array.is_contiguous() && array.address() == array.storage().address();
  }
};

}  // namespace ferry
