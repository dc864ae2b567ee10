// What a device must do. Arguments have been validated, outputs allocated, and no array is empty:
// `kernel::` (kernels.h) sees to that, or for a fused entry its op. docs/extending.md shows how
// to add a back end.
#pragma once

#include <ferry/core/array.h>
#include <ferry/core/fused.h>
#include <ferry/core/scan.h>

#include <atomic>
#include <functional>
#include <span>
#include <string>

namespace ferry {

/// An input of an element-wise formula: an array, or one number for all elements.
struct Operand {
  Operand(const Array& array) : array(&array), constant(0) {}
  template <std::convertible_to<Scalar> T>
  Operand(T constant) : constant(constant) {}

  const Array* array = nullptr;
  Scalar constant;
};

/// Applies a formula to every element. The outputs have one shape, which the inputs broadcast to.
/// Any operand may be strided, and is converted from or to `compute`, which is never bool.
/// An output may be the very same view as an input.
struct Map {
  int formula;  ///< its position in formula::All
  DType compute;
  std::span<const Array* const> outputs;
  std::span<const Operand> inputs;
};

/// c = a b, plus `bias` in every row or plus the old c. The three are matrices, or equally long
/// batches of them. The rows or the columns of a and b are dense, as are the rows of c.
struct Gemm {
  const Array& a;
  const Array& b;
  const Array& c;
  const Array* bias = nullptr;
  bool accumulate = false;
};

enum class Reduction : std::uint8_t { sum, sum_of_squares, max, min };

enum class Softmax : std::uint8_t {
  probabilities,      ///< zeros for a row of nothing but -inf
  log_probabilities,  ///< -inf for such a row
  log_normalizer,     ///< log(sum(exp(x))), one number per row
};

class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  bool is_host() const { return is_host_; }

  /// Throws OutOfMemory.
  virtual MemoryBlock allocate(std::size_t bytes) = 0;
  virtual void release(MemoryBlock block) noexcept = 0;
  /// The arrays are contiguous. The host's memory is free for other use on return.
  virtual void upload(const void* from, const Array& to) = 0;
  virtual void download(const Array& from, void* to) = 0;
  virtual void synchronize() {}

  virtual void map(const Map& call) = 0;
  virtual void gemm(const Gemm& call) = 0;

  /// Contiguous [outer, n, inner] to [outer, 1, inner], in any dtype but bool. NaN spreads.
  virtual void reduce(Reduction kind, const Array& in, const Array& out) = 0;
  /// Running sums along the middle axis of contiguous [outer, n, inner].
  virtual void prefix_sum(const Array& in, const Array& out) = 0;

  /// out[o, j, i] = source[o, ids[o, j, i], i]. The ids are int64, in range, and may be strided or
  /// broadcast; the other arrays are contiguous.
  virtual void gather(const Array& source, const Array& ids, const Array& out) = 0;
  /// target[o, ids[o, j, i], i] += values[o, j, i], in order of j. Never bool.
  virtual void scatter_add(const Array& target, const Array& ids, const Array& values) = 0;

  /// Over each row of a contiguous floating-point matrix.
  virtual void softmax(Softmax kind, const Array& in, const Array& out) = 0;
  /// The largest of each row of a contiguous matrix, in falling order, with their int64 positions.
  /// NaN is the largest value, and of equal values the earlier wins. Never bool.
  virtual void top_k(const Array& in, const Array& values, const Array& positions) = 0;

  /// out[i] = uniform_at(key, i), for a contiguous floating-point array.
  virtual void uniform(std::uint64_t key, const Array& out) = 0;

  // Optional. The defaults, composed from the entries above, are the specification.

  /// Calls that do not depend on each other.
  virtual void map_many(std::span<const Map> calls);
  /// Calls `task(i)` for each i below `count`, perhaps on other threads. They do not depend on each
  /// other. Each is about `cycles` of work for one core, in calls too small to be shared out.
  virtual void run_tasks(Index count, double cycles, const std::function<void(Index)>& task);
  /// How many threads would share such tasks now, if they are that much work in all.
  virtual Index threads_for(double /*cycles*/) { return 1; }
  /// Of all elements of contiguous arrays of one floating-point dtype, into one float64.
  virtual void sum_of_squares(std::span<const Array> arrays, const Array& out);

  virtual void scan_forward(const Scan& scan);
  virtual void scan_backward(const Scan& scan, const ScanGradients& gradients);
  /// What the default scan does at step t besides the product.
  virtual void cell_forward(const Scan& scan, Index t);
  virtual void cell_backward(const Scan& scan, const ScanGradients& gradients, Index t);

  /// Whether `batch` sequences, packed as in Scan, should go to the two entries below. They have no
  /// default: the op then runs a product and a scan for each layer.
  virtual bool takes_stack(std::span<const Index> /*starts*/, Index /*batch*/) const {
    return false;
  }
  virtual void stack_forward(Stack& stack);
  virtual void stack_backward(const Stack& stack, StackGradients& gradients);

  /// The same for single steps of a single sequence.
  virtual bool takes_lone_steps() const { return false; }
  virtual void lone_step(const LoneStep& step);

  virtual void attend(const Attend& call);
  virtual void attend_backward(const Attend& call, const AttendGradients& gradients);

  virtual void normalize(const Normalization& call);

  /// `out` and `dy` are [rows, 1]. `dlogits` may be the logits themselves.
  virtual void surprisal(const Surprisal& call, const Array& out);
  virtual void surprisal_backward(const Surprisal& call, const Array& dy, const Array& dlogits);

  std::atomic<std::uint64_t> uploads = 0;
  std::atomic<std::uint64_t> downloads = 0;
  std::atomic<bool> allows_tf32 = false;

 protected:
  explicit Backend(bool is_host) : is_host_(is_host) {}

 private:
  bool is_host_;
};

}  // namespace ferry
