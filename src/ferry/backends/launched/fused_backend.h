#pragma once

#include <ferry/backends/launched/backend.h>
#include <ferry/backends/launched/fused.h>

namespace ferry {

/// Adds the fused entries, on the bodies of fused.h.
template <class Launcher>
class FusedBackend : public LaunchedBackend<Launcher> {
 public:
  void map_many(std::span<const Map> calls) override {
    while (!calls.empty()) {
      const Map& first = calls.front();
      std::size_t done = 0;
      with_number(first.compute, [&]<class T>() {
        formula::All::visit(first.formula,
                            [&]<class F>() { done = run_many<F, T>(this->launcher_, calls); });
      });
      if (done == 0) this->map(first);
      calls = calls.subspan(std::max<std::size_t>(done, 1));
    }
  }

  void sum_of_squares(std::span<const Array> arrays, const Array& out) override {
    const auto pieces_of = [](const Array& array) {
      return element::Pieces(array.count(), row_piece);
    };
    Index total = 0;
    for (const Array& array : arrays) total += pieces_of(array).count;
    const Array partials = out.empty_like({1, total, 1});
    with_floating(arrays.front().dtype(), [&]<class T>() {
      fused::SumOfSquares<T> body{{}, data<double>(partials)};
      for (const Array& array : arrays) {
        body.parts.add({data<T>(array), pieces_of(array)}, pieces_of(array).count);
        if (body.parts.count < body.parts.capacity && &array != &arrays.back()) continue;
        this->launcher_.teams(body.parts.total(), row_piece, body);
        body.out += body.parts.total();
        body.parts.count = 0;
      }
    });
    this->reduce(Reduction::sum, partials, out.view({1, 1, 1}));
  }

  void cell_forward(const Scan& scan, Index t) override {
    with_cell(scan.cell, scan.gates.dtype(), [&]<class T, Cell Kind>() {
      run_cell<T>(CellForward<T, Kind>::of(scan, Launcher::address), scan, t);
    });
  }

  void cell_backward(const Scan& scan, const ScanGradients& gradients, Index t) override {
    with_cell(scan.cell, scan.gates.dtype(), [&]<class T, Cell Kind>() {
      run_cell<T>(CellBackward<T, Kind>::of(scan, gradients, Launcher::address), scan, t);
    });
  }

  void attend(const Attend& call) override {
    if (!suits_one_kernel(call)) return Backend::attend(call);
    with_floating(call.queries.dtype(), [&]<class T>() {
      run_queries(call, fused::AttendQuery<T>{memory<T>(call.keys), memory<T>(call.values),
                                              data<T>(call.queries), data<bool>(call.padding),
                                              data<T>(call.weights), data<T>(call.context),
                                              call.queries.size(1)});
    });
  }

  void attend_backward(const Attend& call, const AttendGradients& d) override {
    if (!suits_one_kernel(call)) return Backend::attend_backward(call, d);
    with_floating(call.queries.dtype(), [&]<class T>() {
      run_queries(call, fused::AttendQueryBackward<T>{memory<T>(call.keys), memory<T>(call.values),
                                                      data<T>(call.weights), data<T>(d.context),
                                                      data<T>(d.weights), data<T>(d.scores),
                                                      data<T>(d.queries), call.queries.size(1)});
    });
  }

  void surprisal(const Surprisal& call, const Array& out) override {
    const Index classes = call.logits.size(1);
    with_floating(out.dtype(), [&]<class T>() {
      this->launcher_.teams(
          out.count(), classes,
          fused::SurprisalRow<T>{data<T>(call.logits), data<Index>(call.ids),
                                 data<T>(call.normalizer), data<T>(out), classes});
    });
  }

  void surprisal_backward(const Surprisal& call, const Array& dy, const Array& dlogits) override {
    with_floating(dy.dtype(), [&]<class T>() {
      this->launcher_.each(dlogits.count(),
                           fused::SurprisalBackward<T>{data<T>(call.logits), data<Index>(call.ids),
                                                       data<T>(call.normalizer), data<T>(dy),
                                                       data<T>(dlogits), dlogits.size(1)});
    });
  }

 protected:
  using LaunchedBackend<Launcher>::LaunchedBackend;
  using LaunchedBackend<Launcher>::row_piece;

 private:
  template <class T>
  static T* data(const Array& array) {
    return LaunchedBackend<Launcher>::template data<T>(array);
  }

  /// Launches as many of the first calls as one kernel can take, and returns their number.
  template <class F, class T>
  static std::size_t run_many(const Launcher& launcher, std::span<const Map> calls) {
    if constexpr (formula::Batched<F> && formula::DefinedOn<F, T>) {
      fused::MapMany<F, T> body{};
      for (const Map& call :
           calls.first(std::min<std::size_t>(calls.size(), body.parts.capacity))) {
        const MapPlan plan(call, Launcher::address);
        if (call.formula != calls.front().formula || !plan.is_dense_in(dtype_of<T>)) break;
        typename fused::MapMany<F, T>::Part part{};
        for (int i = 0; i < plan.stream_count; ++i) {
          part.data[i] = reinterpret_cast<T*>(plan.streams[i].data);
          if (!part.data[i]) part.constants[i] = plan.streams[i].constant.template as<T>();
        }
        body.parts.add(part, plan.count);
      }
      if (body.parts.count > 0) launcher.each(body.parts.total(), body);
      return body.parts.count;
    } else {
      return 0;
    }
  }

  template <class T, class Body>
  void run_cell(const Body& cell, const Scan& scan, Index t) const {
    this->launcher_.each(scan.rows_at(t) * scan.hidden(),
                         fused::CellStep<T, Body>{cell, scan.starts[t], scan.hidden()});
  }

  /// Every query reads the memory anew, so for many of them batched products are quicker.
  static bool suits_one_kernel(const Attend& call) { return call.queries.size(1) <= 16; }

  template <class T>
  static fused::Memory<T> memory(const Array& array) {
    return {data<T>(array), array.size(1), array.size(2)};
  }

  template <class Body>
  void run_queries(const Attend& call, const Body& body) const {
    this->launcher_.teams(call.queries.shape().count(0, 2), call.keys.shape().count(1), body);
  }
};

}  // namespace ferry
