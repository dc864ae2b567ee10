// The fused recurrent time loop: per step, one product on packed weights and one pass of the cell.
#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/gemm.h>
#include <ferry/backends/cpu/parallel.h>

namespace ferry::cpu {
namespace {

/// The rows of a contiguous matrix that may be undefined.
template <class T>
class Rows {
 public:
  explicit Rows(const Array& array)
      : data_(array.defined() ? array.host_data<T>() : nullptr),
        width_(array.defined() ? array.size(-1) : 0) {}

  T* operator[](Index row) const { return data_ + row * width_; }
  Matrix<T> range(Index first, Index count) const {
    return {(*this)[first], count, width_, width_, 1};
  }

 private:
  T* data_;
  Index width_;
};

/// What both passes share: the schedule, and the arrays that forward leaves for backward.
template <class T, Cell Kind>
class Pass {
 protected:
  explicit Pass(const Scan& scan)
      : scan_(scan),
        hidden_(scan.hidden()),
        gates_(scan.gates),
        previous_(scan.previous),
        extra_(scan.extra) {}

  /// Calls `step(order, first, count, row)` for the sequences [first, first + count) at each step,
  /// where `row` is the packed row of the first. Sequences do not depend on each other, so a thread
  /// can take some through all steps with no barrier. But it then reads all the weights, which only
  /// pays if they fit its cache or serve many rows; otherwise threads share out each step.
  template <class Step>
  void for_each_step(bool backwards, Step step) const {
    const auto run = [&](Index first, Index last) {
      for (Index i = 0; i < scan_.steps(); ++i) {
        const Index order = backwards ? scan_.steps() - 1 - i : i;
        const Index t = scan_.step_at(order);
        const Index count = std::min(last, scan_.rows_at(t)) - first;
        if (count > 0) step(order, first, count, scan_.starts[t] + first);
      }
    };
    constexpr std::size_t private_cache = 512 << 10;
    const Index batch = scan_.rows_at(0);
    const bool by_sequence = scan_.weight.bytes() <= private_cache ||
                             (scan_.steps() > 1 && batch >= 4 * tile_rows * threads());
    const double cycles_per_step = 0.5 * scan_.weight.count() / lanes<T> + cell_cycles();
    parallel_for(batch, by_sequence ? cycles_per_step * scan_.steps() : 0, run);
  }

  /// Calls `cell(sequence, row)` for each of a step's rows.
  template <class Body>
  void for_each_row(Index first, Index count, Index row, Body cell) const {
    parallel_for(count, cell_cycles(), [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) cell(first + i, row + i);
    });
  }

  double cell_cycles() const { return 2.0 * gate_count(Kind) * hidden_; }

  const Scan& scan_;
  const Index hidden_;
  const Rows<T> gates_, previous_, extra_;
};

template <class T, Cell Kind>
class Forward : Pass<T, Kind> {
 public:
  explicit Forward(const Scan& scan)
      : Pass<T, Kind>(scan),
        product_memory_(Kind == Cell::gru ? scan.h.empty_like({scan.h.size(0), scan.gates.size(1)})
                                          : Array()),
        h_(scan.h),
        c_(scan.c),
        output_(scan.output),
        product_(product_memory_) {}

  void run() const {
    const Scan& scan = this->scan_;
    const auto weight = Panels<T>::of(scan.weight.transposed(), scan.gates.size(0));
    const T* bias = Rows<T>(scan.bias)[0];
    const bool saves = scan.previous.defined();
    this->for_each_step(false, [&](Index order, Index first, Index count, Index row) {
      if constexpr (Kind == Cell::gru) {
        multiply(h_.range(first, count), weight, product_.range(first, count), bias, false);
      } else if (order > 0 || !scan.from_zero) {
        multiply(h_.range(first, count), weight, this->gates_.range(row, count), bias, true);
      }
      this->for_each_row(first, count, row, [&](Index sequence, Index at) {
        saves ? cell<true>(sequence, at) : cell<false>(sequence, at);
      });
    });
  }

 private:
  template <bool Saves>
  [[gnu::flatten]] void cell(Index sequence, Index row) const {
    const Index n = this->hidden_;
    T* gates = this->gates_[row];
    T* previous = this->previous_[row];
    T* extra = this->extra_[row];
    T* h = h_[sequence];
    T* c = c_[sequence];
    T* output = output_[row];
    const T* product = product_[sequence];
    for_packets<T>(n, [=](Index j, auto width) {
      const auto get = [=](const T* from, int block = 0) {
        return load(from + block * n + j, width);
      };
      const auto put = [=](T* to, Packet<T> value) { store(to + j, value, width); };
      const auto save = [=](T* to, Packet<T> value) {
        if (Saves) put(to, value);
      };
      save(previous, get(h));
      const auto results = [&] {
        if constexpr (Kind == Cell::lstm) {
          save(extra, get(c));
          return formula::LstmCell::of(get(gates, 0), get(gates, 1), get(gates, 2), get(gates, 3),
                                       get(c));
        } else if constexpr (Kind == Cell::gru) {
          save(extra, get(product, 2));
          return formula::GruCell::of(get(gates, 0), get(gates, 1), get(gates, 2), get(product, 0),
                                      get(product, 1), get(product, 2), get(h));
        } else {
          return std::array{formula::Tanh::of(get(gates))};
        }
      }();
      for (int block = 0; block < gate_count(Kind); ++block)
        save(gates + block * n, results[block]);
      if constexpr (Kind == Cell::lstm) put(c, results[4]);
      put(h, results.back());
      put(output, results.back());
    });
  }

  const Array product_memory_;
  const Rows<T> h_, c_, output_, product_;
};

template <class T, Cell Kind>
class Backward : Pass<T, Kind> {
 public:
  Backward(const Scan& scan, const ScanGradients& gradients)
      : Pass<T, Kind>(scan),
        needs_initial_h_(gradients.needs_initial_h),
        dh_(gradients.h),
        dc_(gradients.c),
        doutput_(gradients.output),
        dproduct_(gradients.product) {}

  void run() const {
    const auto weight = Panels<T>::of(this->scan_.weight, this->scan_.gates.size(0));
    this->for_each_step(true, [&](Index order, Index first, Index count, Index row) {
      this->for_each_row(first, count, row,
                         [this](Index sequence, Index at) { cell(sequence, at); });
      if (order > 0 || needs_initial_h_) {
        multiply<T>(dproduct_.range(row, count), weight, dh_.range(first, count), nullptr,
                    Kind == Cell::gru);
      }
    });
  }

 private:
  [[gnu::flatten]] void cell(Index sequence, Index row) const {
    const Index n = this->hidden_;
    T* gates = this->gates_[row];
    const T* previous = this->previous_[row];
    const T* extra = this->extra_[row];
    const T* doutput = doutput_[row];
    T* dproduct = dproduct_[row];
    T* dh = dh_[sequence];
    T* dc = dc_[sequence];
    for_packets<T>(n, [=](Index j, auto width) {
      const auto get = [=](const T* from, int block = 0) {
        return load(from + block * n + j, width);
      };
      const auto put = [=](T* to, int block, Packet<T> value) {
        store(to + block * n + j, value, width);
      };
      const Packet<T> total = get(dh) + get(doutput);
      if constexpr (Kind == Cell::lstm) {
        const auto d = formula::LstmCellGradient::of(total, get(dc), get(gates, 0), get(gates, 1),
                                                     get(gates, 2), get(gates, 3), get(extra));
        for (int block = 0; block < 4; ++block) put(gates, block, d[block]);
        put(dc, 0, d[4]);
      } else if constexpr (Kind == Cell::gru) {
        const auto d = formula::GruCellGradient::of(total, get(gates, 0), get(gates, 1),
                                                    get(gates, 2), get(extra), get(previous));
        for (int block = 0; block < 3; ++block) {
          put(gates, block, d[block]);
          put(dproduct, block, d[block == 2 ? 3 : block]);
        }
        put(dh, 0, d[4]);
      } else {
        put(gates, 0, formula::Chain<formula::Tanh>::of(total, get(gates)));
      }
    });
  }

  const bool needs_initial_h_;
  const Rows<T> dh_, dc_, doutput_, dproduct_;
};

template <template <class, Cell> class Direction, class... More>
void run(const Scan& scan, const More&... more) {
  with_floating(scan.gates.dtype(), [&]<class T>() {
    switch (scan.cell) {
      case Cell::lstm:
        return Direction<T, Cell::lstm>(scan, more...).run();
      case Cell::gru:
        return Direction<T, Cell::gru>(scan, more...).run();
      case Cell::rnn:
        return Direction<T, Cell::rnn>(scan, more...).run();
    }
  });
}

}  // namespace

void CpuBackend::scan_forward(const Scan& scan) { run<Forward>(scan); }

void CpuBackend::scan_backward(const Scan& scan, const ScanGradients& gradients) {
  run<Backward>(scan, gradients);
}

}  // namespace ferry::cpu
