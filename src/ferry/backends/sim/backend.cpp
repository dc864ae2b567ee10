// The smallest complete back end, and so the example to follow: only the required entries.
#include <ferry/backends/elements.h>
#include <ferry/backends/factories.h>
#include <ferry/backends/sim/memory.h>

#include <cstring>

namespace ferry::sim {
namespace {

template <class T>
T* data(const Array& array) {
  return reinterpret_cast<T*>(resolve(array));
}

// Last item first, so that a body which relies on the order of items is found out.
template <class Body>
void launch(Index items, const Body& body) {
  while (items > 0) body(--items);
}

template <class T>
constexpr auto map_kernels = formula::All::table([]<class F>() -> void (*)(const MapPlan&) {
  if constexpr (formula::DefinedOn<F, T>) {
    return [](const MapPlan& plan) { launch(plan.count, element::Map<F, T>{plan}); };
  } else {
    return nullptr;
  }
});

template <class T>
element::Matrices<T> matrices(const Array& array) {
  return {data<T>(array), array.rank() == 3 ? array.stride(0) : 0, array.stride(-2),
          array.stride(-1)};
}

class SimBackend final : public Backend {
 public:
  SimBackend() : Backend(/*is_host=*/false) {}

  std::string name() const override { return "sim"; }
  std::string description() const override {
    return "a simulated device with its own memory, for tests; slow, and not a GPU";
  }

  Block allocate(std::size_t bytes) override { return sim::allocate(bytes); }
  void release(Block block) noexcept override { sim::release(block); }
  void upload(const void* from, const Array& to) override {
    std::memcpy(resolve(to), from, to.bytes());
  }
  void download(const Array& from, void* to) override {
    std::memcpy(to, resolve(from), from.bytes());
  }

  void map(const Map& call) override {
    const MapPlan plan(call, resolve);
    with_number(call.compute, [&]<class T>() { map_kernels<T>[call.formula](plan); });
  }

  void gemm(const Gemm& call) override {
    with_floating(call.c.dtype(), [&]<class T>() {
      launch(call.c.count(),
             element::Gemm<T>{matrices<T>(call.a), matrices<T>(call.b), matrices<T>(call.c),
                              call.bias ? data<T>(*call.bias) : nullptr, call.accumulate,
                              call.c.size(-2), call.c.size(-1), call.a.size(-1)});
    });
  }

  void reduce(Reduction kind, const Array& in, const Array& out) override {
    with_reduction(in.dtype(), kind, [&]<class T, Reduction Kind>() {
      launch(out.count(),
             element::Reduce<T, Kind>{data<T>(in), data<T>(out), in.size(1), in.size(2)});
    });
  }

  void prefix_sum(const Array& in, const Array& out) override {
    with_number(in.dtype(), [&]<class T>() {
      launch(in.size(0) * in.size(2),
             element::PrefixSum<T>{data<T>(in), data<T>(out), in.size(1), in.size(2)});
    });
  }

  void gather(const Array& source, const Array& ids, const Array& out) override {
    with_element(source.dtype(), [&]<class T>() {
      launch(out.count(), element::Gather<T>{data<T>(source), IdGrid(ids, data<Index>(ids)),
                                             data<T>(out), source.size(1)});
    });
  }

  void scatter_add(const Array& target, const Array& ids, const Array& values) override {
    with_number(target.dtype(), [&]<class T>() {
      launch(ids.size(0) * ids.size(2),
             element::ScatterAdd<T>{data<T>(target), IdGrid(ids, data<Index>(ids)), data<T>(values),
                                    target.size(1)});
    });
  }

  void softmax(Softmax kind, const Array& in, const Array& out) override {
    with_floating(in.dtype(), [&]<class T>() {
      launch(in.size(0), element::SoftmaxRow<T>{kind, data<T>(in), data<T>(out), in.size(1)});
    });
  }

  void top_k(const Array& in, const Array& values, const Array& positions) override {
    with_number(in.dtype(), [&]<class T>() {
      launch(in.size(0), element::TopK<T>{data<T>(in), data<T>(values), data<Index>(positions),
                                          in.size(1), values.size(1)});
    });
  }

  void uniform(std::uint64_t key, const Array& out) override {
    with_floating(out.dtype(),
                  [&]<class T>() { launch(out.count(), element::Uniform<T>{key, data<T>(out)}); });
  }
};

}  // namespace
}  // namespace ferry::sim

ferry::Backend& ferry::sim_backend() {
  static auto* const backend = new sim::SimBackend;
  return *backend;
}
