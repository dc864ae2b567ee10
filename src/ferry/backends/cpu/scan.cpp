// The fused recurrent time loop: per step, one product on packed weights and one pass of the cell.
#include <ferry/backends/cells.h>
#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/gemm.h>
#include <ferry/backends/cpu/parallel.h>

namespace ferry::cpu {
namespace {

std::byte* host_address(const Array& array) { return array.host_data<std::byte>(); }

/// The sequences [first, first + count) at the step that is computed `order`-th.
struct Step {
  Index order, first, count;
  Index row;  ///< the packed row of the first

  template <class T>
  Matrix<T> running(const Rows<T>& state) const {
    return {state[first], count, state.width, state.width, 1};
  }
  template <class T>
  Matrix<T> rows(const Rows<T>& packed) const {
    return {packed[row], count, packed.width, packed.width, 1};
  }
};

template <class T, class Width>
struct Units {
  Index offset;
  Width width;

  Packet<T> load(const T* row) const { return cpu::load(row + offset, width); }
  void store(T* row, Packet<T> value) const { cpu::store(row + offset, value, width); }
};

double cell_cycles(const Scan& scan) { return 2.0 * scan.gates.size(1); }

// The cell is a copy, which the stores cannot be suspected of changing.
template <class T, class Body>
[[gnu::flatten]] void run_cell(const Body cell, Index hidden, Index sequence, Index row,
                               Index count) {
  for (Index i = 0; i < count; ++i) {
    for_packets<T>(hidden, [&](Index offset, auto width) {
      cell(sequence + i, row + i, Units<T, decltype(width)>{offset, width});
    });
  }
}

template <class T, class Body>
void apply_cell(const Scan& scan, const Body& cell, const Step& step) {
  parallel_for(step.count, cell_cycles(scan), [&](Index begin, Index end) {
    run_cell<T>(cell, scan.hidden(), step.first + begin, step.row + begin, end - begin);
  });
}

/// Sequences do not depend on each other, so a thread can take some through all steps with no
/// barrier. But it then reads all the weights, which only pays if they fit its cache or serve many
/// rows; otherwise the threads share out each step.
template <class T, class Body>
void for_each_step(const Scan& scan, bool backwards, Body body) {
  constexpr std::size_t private_cache = 512 << 10;
  const Index batch = scan.rows_at(0);
  const bool by_sequence = scan.weight.bytes() <= private_cache ||
                           (scan.steps() > 1 && batch >= 4 * tile_rows * threads());
  const double cycles_per_step = 0.5 * scan.weight.count() / lanes<T> + cell_cycles(scan);
  parallel_for(batch, by_sequence ? cycles_per_step * scan.steps() : 0,
               [&](Index first, Index last) {
                 for (Index i = 0; i < scan.steps(); ++i) {
                   const Index order = backwards ? scan.steps() - 1 - i : i;
                   const Index t = scan.step_at(order);
                   const Index count = std::min(last, scan.rows_at(t)) - first;
                   if (count > 0) body(Step{order, first, count, scan.starts[t] + first});
                 }
               });
}

}  // namespace

void CpuBackend::scan_forward(const Scan& scan) {
  with_cell(scan, [&]<class T, Cell Kind>() {
    const CellForward<T, Kind> cell(scan, host_address);
    const auto weight = Panels<T>::of(scan.weight.transposed(), scan.gates.size(0));
    const T* bias = Rows<T>(scan.bias, host_address).data;
    for_each_step<T>(scan, false, [&](const Step& step) {
      if constexpr (Kind == Cell::gru) {
        multiply(step.running(cell.h), weight, step.running(cell.product), bias, false);
      } else if (step.order > 0 || !scan.from_zero) {
        multiply(step.running(cell.h), weight, step.rows(cell.gates), bias, true);
      }
      apply_cell<T>(scan, cell, step);
    });
  });
}

void CpuBackend::scan_backward(const Scan& scan, const ScanGradients& gradients) {
  with_cell(scan, [&]<class T, Cell Kind>() {
    const CellBackward<T, Kind> cell(scan, gradients, host_address);
    const auto weight = Panels<T>::of(scan.weight, scan.gates.size(0));
    for_each_step<T>(scan, true, [&](const Step& step) {
      apply_cell<T>(scan, cell, step);
      if (step.order == 0 && !gradients.needs_initial_h) return;
      multiply<T>(step.rows(cell.dproduct), weight, step.running(cell.dh), nullptr,
                  Kind == Cell::gru);
    });
  });
}

}  // namespace ferry::cpu
