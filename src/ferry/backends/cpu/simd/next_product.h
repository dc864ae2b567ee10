// A program that takes one sequence a step at a time, as in writing text, nearly always starts a
// step from the state that the last one left. So a worker multiplies that state by the recurrent
// weights meanwhile, and those weights stay in its cache instead of crowding the caller's.
#pragma once

#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/gemm.h>
#include <ferry/core/layout_cache.h>

namespace ferry::cpu {

/// It is kept with a weight until that changes. Threads that share the weight take turns with it.
template <class T>
class NextProduct {
 public:
  struct Loan {
    ~Loan() {
      if (next) next->borrowed_.store(false, std::memory_order_release);
    }
    std::shared_ptr<NextProduct> next;
  };

  /// Empty for a weight that it would not speed up, or while another thread has it.
  static Loan borrow_for(const Array& weight, const Panels<T>& panels) {
    if (!suits(weight)) return {};
    auto kept = weight.storage().layouts()->find_or_make(
        {reinterpret_cast<Index>(panels.data)},
        [&] { return std::make_shared<NextProduct>(weight.shape(), panels); });
    return {kept->borrowed_.exchange(true) ? nullptr : std::move(kept)};
  }

  NextProduct(const Shape& shape, const Panels<T>& weight)
      : weight_(weight),
        room_(Device::cpu(), (shape[0] + shape[1]) * sizeof(T) + 3 * page),
        product_{
            Matrix<T>::row(reinterpret_cast<T*>(room_.address() + page), shape[1]), weight_,
            Matrix<T>::row(reinterpret_cast<T*>(room_.address() + 2 * page) + shape[1], shape[0])},
        guess_(shape[1]) {}
  ~NextProduct() { errand_.collect(); }
  NextProduct(const NextProduct&) = delete;
  NextProduct& operator=(const NextProduct&) = delete;

  /// The sooner before `deliver`, the less that waits for the worker's cache.
  void fetch_result() const {
    errand_.fetch_state();
    fetch(product_.c, false);
  }

  /// Does what `multiply` would, to the bit, if the sums are there. It never accumulates.
  bool deliver(const Product<T>& wanted) {
    const auto& [h, weight, sums, bias, accumulate] = product_;
    was_right_ = std::memcmp(wanted.a.data, guess_.data(), h.columns * sizeof(T)) == 0;
    if (!errand_.collect() || !was_right_) return false;
    fetch(h, true);
    for_packets<T>(sums.columns, [from = sums.data, to = wanted.c.data, addend = wanted.bias](
                                     Index at, auto width) {
      const Packet<T> sum = load(from + at, width);
      store(to + at, addend ? sum + load(addend + at, width) : sum, width);
    });
    return true;
  }

  /// The worker is only asked if the last guess was right.
  void expect(const T* h) {
    errand_.collect();
    std::copy_n(h, guess_.size(), guess_.data());
    if (!std::exchange(was_right_, false)) return;
    std::ranges::copy(guess_, product_.a.data);
    errand_.offer();
  }

 private:
  /// Smaller weights are multiplied sooner than handed over, and larger ones are shared out.
  static bool suits(const Array& weight) {
    return threads() > 1 && weight.bytes() >= (128 << 10) && weight.bytes() <= private_cache &&
           weight.size(1) <= deepest_block && weight.storage().layouts();
  }

  /// Asks for all of a row at once, since it is in another core's cache.
  static void fetch(const Matrix<T>& row, bool to_write) {
    for (Index at = 0; at < row.columns; at += cache_line / sizeof(T))
      to_write ? __builtin_prefetch(row.data + at, 1) : __builtin_prefetch(row.data + at);
  }

  static void compute(const void* erased) {
    const auto& product = *static_cast<const Product<T>*>(erased);
    fetch(product.a, false);
    fetch(product.c, true);
    Lookahead none;
    multiply_alone(product, none);
  }

  Panels<T> weight_;
  /// For the state and the sums, each a page away from what a core's prefetcher would run on from.
  Storage room_;
  Product<T> product_;
  std::vector<T> guess_;  // as the product's row, which moves to the worker's cache
  Errand errand_{compute, &product_};
  std::atomic<bool> borrowed_ = false;
  bool was_right_ = false;
};

}  // namespace ferry::cpu
