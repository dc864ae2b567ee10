// The required entries, apart from memory, for any device that launches kernel bodies.
// sim and CUDA both derive from it, so what sim tests is the code that a GPU runs.
#pragma once

#include <ferry/backends/launched/sorted.h>
#include <ferry/backends/launched/teams.h>

#include <bit>

namespace ferry {

/// A Launcher has
///   static std::byte* address(array)  the memory, as its kernels see it
///   each(items, body)                 for the bodies of elements.h
///   teams(items, width, body)         for those of teams.h, which loop over about `width` things
///   sort(keys, positions, bits)       the positions of each row of the two int64 matrices, in
///                                     stable, falling order of the keys' low bits
template <class Launcher>
class LaunchedBackend : public Backend {
 public:
  void map(const Map& call) override {
    const MapPlan plan(call, Launcher::address);
    with_number(call.compute, [&]<class T>() {
      formula::All::visit(call.formula, [&]<class F>() { run_map<F, T>(launcher_, plan); });
    });
  }

  /// Right but slow: a device with a BLAS overrides it.
  void gemm(const Gemm& call) override {
    with_floating(call.c.dtype(), [&]<class T>() {
      const auto matrices = [](const Array& x) { return element::Matrices<T>(x, data<T>(x)); };
      launcher_.each(call.c.count(),
                     element::Product<T>{matrices(call.a), matrices(call.b), matrices(call.c),
                                         call.bias ? data<T>(*call.bias) : nullptr, call.c.size(-2),
                                         call.c.size(-1), call.a.size(-1), call.accumulate});
    });
  }

  // Long axes go in pieces, for more parallel work and more accurate sums.
  void reduce(Reduction kind, const Array& in, const Array& out) override {
    const Index inner = in.size(2);
    const element::Pieces pieces(in.size(1), inner == 1 ? row_piece : column_piece);
    const Array partials =
        pieces.count == 1 ? out : in.empty_like(in.shape().with(1, pieces.count));
    with_reduction(in.dtype(), kind, [&]<class T, Reduction Kind>() {
      if (inner == 1) {
        launcher_.teams(partials.count(), pieces.size(0),
                        team::ReduceRows<T, Kind>{data<T>(in), data<T>(partials), pieces});
      } else {
        launcher_.each(partials.count(), element::ReduceColumns<T, Kind>{
                                             data<T>(in), data<T>(partials), pieces, inner});
      }
      if (pieces.count > 1) reduce(Reducer<Kind>::of_partials, partials, out);
    });
  }

  void prefix_sum(const Array& in, const Array& out) override {
    with_number(in.dtype(), [&]<class T>() {
      launcher_.each(in.size(0) * in.size(2),
                     element::PrefixSum<T>{data<T>(in), data<T>(out), in.size(1), in.size(2)});
    });
  }

  void gather(const Array& source, const Array& ids, const Array& out) override {
    with_element(source.dtype(), [&]<class T>() {
      launcher_.each(out.count(), element::Gather<T>{data<T>(source), IdGrid(ids, data<Index>(ids)),
                                                     data<T>(out), source.size(1)});
    });
  }

  void scatter_add(const Array& target, const Array& ids, const Array& values) override {
    const IdGrid grid(ids, data<Index>(ids));
    const Index n = target.size(1);
    const auto same_along = [&ids](int axis) {
      return ids.size(axis) == 1 || ids.stride(axis) == 0;
    };
    with_number(target.dtype(), [&]<class T>() {
      if (grid.count > longest_serial && same_along(0) && same_along(2)) {
        const int bits = std::bit_width(static_cast<std::uint64_t>(n));
        const Array order = sorted<Index>(ids, ids.stride(1), {1, grid.count}, bits);
        launcher_.each(values.count(),
                       element::SortedScatterAdd<T>{data<T>(target), grid, data<Index>(order),
                                                    data<T>(values), n});
      } else {
        launcher_.each(ids.size(0) * ids.size(2),
                       element::ScatterAdd<T>{data<T>(target), grid, data<T>(values), n});
      }
    });
  }

  void softmax(Softmax kind, const Array& in, const Array& out) override {
    with_floating(in.dtype(), [&]<class T>() {
      launcher_.teams(in.size(0), in.size(1),
                      team::SoftmaxRow<T>{kind, data<T>(in), data<T>(out), in.size(1)});
    });
  }

  void top_k(const Array& in, const Array& values, const Array& positions) override {
    const Index n = in.size(1);
    const Index k = values.size(1);
    with_number(in.dtype(), [&]<class T>() {
      if (k <= longest_serial) {
        launcher_.teams(in.size(0), n,
                        team::TopK<T>{data<T>(in), data<T>(values), data<Index>(positions), n, k});
        return;
      }
      const Array order = sorted<T>(in, 1, in.shape(), 8 * sizeof(T));
      launcher_.each(values.count(),
                     element::SortedTop<T>{data<T>(in), data<Index>(order), data<T>(values),
                                           data<Index>(positions), n, k});
    });
  }

  void uniform(std::uint64_t key, const Array& out) override {
    with_floating(out.dtype(), [&]<class T>() {
      launcher_.each(out.count(), element::Uniform<T>{key, data<T>(out)});
    });
  }

 protected:
  static constexpr Index row_piece = 4096;

  explicit LaunchedBackend(Launcher launcher = {})
      : Backend(/*is_host=*/false), launcher_(launcher) {}

  /// Null for an undefined array.
  template <class T>
  static T* data(const Array& array) {
    return array.defined() ? reinterpret_cast<T*>(Launcher::address(array)) : nullptr;
  }

  Launcher launcher_;

 private:
  static constexpr Index column_piece = 64;
  /// Beyond this many dependent steps, sorting is quicker.
  static constexpr Index longest_serial = 32;

  template <class F, class T>
  static void run_map(const Launcher& launcher, const MapPlan& plan) {
    if constexpr (formula::DefinedOn<F, T>) launcher.each(plan.count, element::Map<F, T>{plan});
  }

  /// The falling order of each row of a matrix whose elements are `stride` apart.
  template <class T>
  Array sorted(const Array& in, Index stride, const Shape& shape, int bits) const {
    const Array keys = Array::empty(shape, DType::int64, in.device());
    const Array positions = keys.empty_like(shape);
    launcher_.each(keys.count(),
                   element::SortInput<T>{data<T>(in), stride, shape[1],
                                         data<element::SortKey>(keys), data<Index>(positions)});
    return launcher_.sort(keys, positions, bits);
  }
};

}  // namespace ferry
