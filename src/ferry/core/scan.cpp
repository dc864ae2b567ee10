// The recurrent time loop, composed from the entries that every back end has.
#include <ferry/core/kernels.h>

namespace ferry {
namespace {

using kernel::copy_into;
using kernel::map_into;

/// One step's share of a scan's arrays.
struct Step {
  const Scan& scan;
  Index t;

  Array rows(const Array& packed) const {
    return packed.narrow(0, scan.starts[t], scan.rows_at(t));
  }
  Array running(const Array& state) const { return state.narrow(0, 0, scan.rows_at(t)); }

  template <std::size_t Count>
  std::array<Array, Count> blocks(const Array& matrix) const {
    std::array<Array, Count> result;
    Index start = 0;
    for (Array& block : result) {
      block = matrix.narrow(1, start, scan.hidden());
      start += scan.hidden();
    }
    return result;
  }
};

}  // namespace

void Backend::scan_forward(const Scan& scan) {
  const Array weight = scan.weight.transposed();
  for (Index order = 0; order < scan.steps(); ++order) {
    const Step step{scan, scan.step_at(order)};
    if (scan.cell == Cell::gru) {
      gemm({step.running(scan.h), weight, step.running(scan.product), &scan.bias});
    } else if (order > 0 || !scan.from_zero) {
      gemm(
          {.a = step.running(scan.h), .b = weight, .c = step.rows(scan.gates), .accumulate = true});
    }
    cell_forward(scan, step.t);
  }
}

void Backend::scan_backward(const Scan& scan, const ScanGradients& gradients) {
  for (Index order = scan.steps() - 1; order >= 0; --order) {
    const Step step{scan, scan.step_at(order)};
    cell_backward(scan, gradients, step.t);
    if (order == 0 && !gradients.needs_initial_h) break;
    gemm({.a = step.rows(gradients.product),
          .b = scan.weight,
          .c = step.running(gradients.h),
          .accumulate = scan.cell == Cell::gru});
  }
}

void Backend::cell_forward(const Scan& scan, Index t) {
  const Step step{scan, t};
  const bool saves = scan.previous.defined();
  const Array h = step.running(scan.h);
  const Array gates = step.rows(scan.gates);
  if (saves) copy_into(step.rows(scan.previous), h);
  if (scan.cell == Cell::lstm) {
    const Array c = step.running(scan.c);
    const auto [i, f, g, o] = step.blocks<4>(gates);
    if (saves) copy_into(step.rows(scan.extra), c);
    map_into<formula::LstmCell>({&i, &f, &g, &o, &c, &h}, i, f, g, o, c);
  } else if (scan.cell == Cell::gru) {
    const auto [r, z, n] = step.blocks<3>(gates);
    const auto [hr, hz, hn] = step.blocks<3>(step.running(scan.product));
    if (saves) copy_into(step.rows(scan.extra), hn);
    map_into<formula::GruCell>({&r, &z, &n, &h}, r, z, n, hr, hz, hn, h);
  } else {
    map_into<formula::Tanh>({&gates}, gates);
    copy_into(h, gates);
  }
  copy_into(step.rows(scan.output), h);
}

void Backend::cell_backward(const Scan& scan, const ScanGradients& gradients, Index t) {
  const Step step{scan, t};
  const Array dh = step.running(gradients.h);
  const Array gates = step.rows(scan.gates);
  map_into<formula::Add>({&dh}, dh, step.rows(gradients.output));
  if (scan.cell == Cell::lstm) {
    const Array dc = step.running(gradients.c);
    const auto [i, f, g, o] = step.blocks<4>(gates);
    map_into<formula::LstmCellGradient>({&i, &f, &g, &o, &dc}, dh, dc, i, f, g, o,
                                        step.rows(scan.extra));
  } else if (scan.cell == Cell::gru) {
    const auto [r, z, n] = step.blocks<3>(gates);
    const auto [hr, hz, hn] = step.blocks<3>(step.rows(gradients.product));
    map_into<formula::GruCellGradient>({&r, &z, &n, &hn, &dh}, dh, r, z, n, step.rows(scan.extra),
                                       step.rows(scan.previous));
    copy_into(hr, r);
    copy_into(hz, z);
  } else {
    map_into<formula::Chain<formula::Tanh>>({&gates}, dh, gates);
  }
}

}  // namespace ferry
