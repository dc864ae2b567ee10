// The fused recurrent time loop: per step, one product on packed weights and one pass of the cell.
#include <ferry/backends/cpu/relief.h>
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/dots.h>
#include <ferry/backends/cpu/simd/gemm.h>
#include <ferry/backends/cpu/simd/run_cell.h>

namespace ferry::cpu {
namespace {

std::byte* host_address(const Array& array) { return array.host_data<std::byte>(); }

/// The sequences [first, first + count) at the step that is computed `order`-th.
struct Step {
  Index order, first, count;
  Index row;       ///< the packed row of the first
  Index next_row;  ///< the same for the step that follows
  bool alone;      ///< whether this thread does all of it

  template <class T>
  Matrix<T> running(const Rows<T>& state) const {
    return {state[first], count, state.width, state.width, 1};
  }
  template <class T>
  Matrix<T> rows(const Rows<T>& packed) const {
    return {packed[row], count, packed.width, packed.width, 1};
  }

  /// `needs(fetch)` calls `fetch(packed, row, to_write)` for what is needed after the product.
  template <class T>
  void multiply(const Product<T>& product, auto needs) const {
    if (!alone) return cpu::multiply(product);
    Lookahead lookahead;
    if (count >= fewest_rows_to_fetch) {
      needs([&](const Rows<T>& packed, Index from, bool to_write) {
        lookahead.add_run(packed[from], count * packed.width, to_write);
      });
    }
    multiply_alone(product, lookahead);
  }
};

double cell_cycles(const Scan& scan) { return 2.0 * scan.gates.size(1); }

template <class T, class Body>
void apply_cell(const Scan& scan, const Body& cell, const Step& step) {
  parallel_for(step.count, cell_cycles(scan), [&](Index begin, Index end) {
    run_cell<T>(cell, scan.hidden(), step.first + begin, step.row + begin, end - begin);
  });
}

/// Moves one thread's rows of a running state to memory of its own, and back. Next to another
/// thread's rows, each core's prefetcher would keep taking them from the other.
template <class T>
class PrivateRows {
 public:
  PrivateRows(Rows<T>& rows, Index first, Index last)
      : shared_(rows[first]),
        count_((last - first) * rows.width),
        storage_(Device::cpu(), count_ * sizeof(T) + 2 * page) {
    std::copy_n(shared_, count_, own());
    rows.data = own() - first * rows.width;
  }
  ~PrivateRows() { std::copy_n(own(), count_, shared_); }
  PrivateRows(const PrivateRows&) = delete;
  PrivateRows& operator=(const PrivateRows&) = delete;

 private:
  T* own() const { return reinterpret_cast<T*>(storage_.address() + page); }

  T* shared_;
  Index count_;
  Storage storage_;
};

/// `advance` takes a piece of the batch through its steps, and returns 0. Or it stops early to
/// spare some sequences for an idle thread, and returns how many to keep.
[[gnu::noinline]] void share_out(Index batch, double cycles_each,
                                 const std::function<Index(Piece&, const Relief&)>& advance) {
  Relief relief(cycles_each * batch);
  parallel_for(batch, cycles_each, [&](Index first, Index last) {
    relief.run({first, last}, [&](Piece piece) {
      while (const Index kept = advance(piece, relief)) {
        relief.give({piece.begin + kept, piece.end, piece.stage});
        piece.end = piece.begin + kept;
      }
    });
  });
}

/// Sequences do not depend on each other, so a thread can take some through all steps with no
/// barrier. But it then reads all the weights, which only pays if they fit its cache, or serve
/// enough rows for how far they overflow it. Otherwise the threads share out each step.
bool goes_by_sequence(const Scan& scan) {
  const Index batch = scan.rows_at(0);
  const std::size_t bytes = scan.weight.bytes();
  if (bytes <= private_cache) return batch > (scan.steps() > 1 ? 1 : tile_rows);
  const Index enough = std::min<Index>(8 * bytes / private_cache, 4 * tile_rows);
  return scan.steps() > 1 && batch >= enough * threads();
}

template <class T, class CellBody, std::size_t States, class Body>
void for_each_step(const Scan& scan, bool backwards, const CellBody& shared_cell,
                   Rows<T> CellBody::* const (&running)[States], Body body) {
  const Index batch = scan.rows_at(0);
  const Index steps = scan.steps();
  const bool by_sequence = goes_by_sequence(scan);
  const auto order_of = [=](Index i) { return backwards ? steps - 1 - i : i; };
  const double cycles_per_step =
      by_sequence ? 0.5 * scan.weight.count() / lanes<T> + cell_cycles(scan) : 0;
  const auto advance = [&](Piece& piece, const Relief& relief) -> Index {
    const Index first = piece.begin;
    const Index last = piece.end;
    CellBody cell = shared_cell;
    std::optional<PrivateRows<T>> own[States];
    // Next to a single sequence's state may be that of a layer that another thread has.
    if ((last - first < batch || batch == 1) && steps > 1) {
      for (int i = 0; const auto state : running) {
        if ((cell.*state).data) own[i++].emplace(cell.*state, first, last);
      }
    }
    for (Index& i = piece.stage; i < steps; ++i) {
      const Index t = scan.step_at(order_of(i));
      const Index next = scan.step_at(order_of(std::min(i + 1, steps - 1)));
      const Index count = std::min(last, scan.rows_at(t)) - first;
      if (count <= 0) continue;
      if (count >= 2 * fewest_rows_to_fetch &&
          relief.wants(cycles_per_step * (steps - i) * count / 2))
        return count / 2;
      body(cell, Step{order_of(i), first, count, scan.starts[t] + first, scan.starts[next] + first,
                      by_sequence});
    }
    return 0;
  };
  share_out(batch, cycles_per_step * steps, std::cref(advance));
}

}  // namespace

void CpuBackend::scan_forward(const Scan& scan) {
  with_cell(scan.cell, scan.gates.dtype(), [&]<class T, Cell Kind>() {
    using Body = CellForward<T, Kind>;
    const auto weight = Panels<T>::of_transposed(scan.weight, scan.gates.size(0));
    const T* bias = Rows<T>(scan.bias, host_address).data;
    for_each_step<T>(scan, false, Body::of(scan, host_address),
                     {&Body::h, &Body::c, &Body::product}, [&](const Body& cell, const Step& step) {
                       const auto needs = [&](auto fetch) {
                         fetch(cell.previous, step.row, true);
                         fetch(cell.extra, step.row, true);
                         fetch(cell.output, step.row, true);
                         fetch(cell.gates, step.next_row, true);
                       };
                       constexpr bool gru = Kind == Cell::gru;
                       const Product<T> product{
                           step.running(cell.h), weight,
                           gru ? step.running(cell.product) : step.rows(cell.gates), bias, !gru};
                       const bool is_needed = gru || step.order > 0 || !scan.from_zero;
                       if (is_needed) step.multiply(product, needs);
                       apply_cell<T>(scan, cell, step);
                     });
  });
}

void CpuBackend::scan_backward(const Scan& scan, const ScanGradients& gradients) {
  with_cell(scan.cell, scan.gates.dtype(), [&]<class T, Cell Kind>() {
    constexpr bool gru = Kind == Cell::gru;
    using Body = CellBackward<T, Kind>;
    // A single sequence can do with the panels of the forward pass, which are still in the cache.
    const bool by_dots = scan.rows_at(0) == 1 && scan.weight.bytes() <= private_cache;
    const auto weight = by_dots ? Panels<T>::of_transposed(scan.weight, scan.gates.size(0))
                                : Panels<T>::of(scan.weight, scan.gates.size(0));
    for_each_step<T>(scan, true, Body::of(scan, gradients, host_address), {&Body::dh, &Body::dc},
                     [&](const Body& cell, const Step& step) {
                       apply_cell<T>(scan, cell, step);
                       if (step.order == 0 && !gradients.needs_initial_h) return;
                       const Product<T> product{step.rows(cell.dproduct), weight,
                                                step.running(cell.dh), nullptr, gru};
                       if (by_dots) return multiply_row_by_transposed(product);
                       step.multiply(product, [&](auto fetch) {
                         fetch(cell.extra, step.next_row, false);
                         fetch(cell.doutput, step.next_row, false);
                         fetch(cell.gates, step.next_row, true);
                         if (gru) fetch(cell.previous, step.next_row, false);
                         if (gru) fetch(cell.dproduct, step.next_row, true);
                       });
                     });
  });
}

}  // namespace ferry::cpu
