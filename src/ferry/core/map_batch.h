#pragma once

#include <ferry/core/kernels.h>

#include <deque>

namespace ferry::kernel {

/// Collects independent element-wise calls, so that a device can do many with one launch.
class MapBatch {
 public:
  /// As `map_into`, but for later. It keeps the arrays alive until then.
  template <class F, class... Inputs>
  void add(std::initializer_list<const Array*> outputs, const Inputs&... inputs) {
    static_assert(sizeof...(Inputs) == formula::input_count<F>);
    add(formula::All::position_of<F>(), outputs, {Operand(inputs)...});
  }

  void run() const;

 private:
  struct Call {
    int formula;
    std::size_t outputs, inputs;
  };

  void add(int formula, std::initializer_list<const Array*> outputs,
           std::initializer_list<Operand> inputs);

  std::deque<Array> arrays_;
  std::vector<const Array*> outputs_;
  std::vector<Operand> inputs_;
  std::vector<Call> calls_;
};

}  // namespace ferry::kernel
