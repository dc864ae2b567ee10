// Element-wise formulas. Each has one kernel, for dense runs of its compute type; operands that are
// strided or of another dtype are staged through small buffers on the way in and out.
#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/transcendental.h>
#include <ferry/backends/map_plan.h>
#include <ferry/backends/rules.h>

namespace ferry::cpu {
namespace {

constexpr int most_streams = MapPlan::most_streams;
constexpr Index stage_size = 256;

/// Dense lines of each operand, outputs first. An input whose mask is 0 is one packet, used
/// throughout.
template <class T>
struct Run {
  T* data[most_streams];
  Index masks[most_streams];
  Index line_strides[most_streams];
  Index count;  ///< in a line
  Index lines;
};

/// The inputs from `Varying` on must have a mask of 0.
template <class F, class T, int Varying = formula::input_count<F>>
[[gnu::flatten]] void apply(const Run<T>& run) {
  constexpr int inputs = formula::input_count<F>;
  constexpr int outputs = formula::output_count<F>;
  static_assert(inputs + outputs <= most_streams);
  constexpr Index ahead = 1024 / sizeof(T);
  // Copies, which the stores below cannot be suspected of changing.
  T* data[outputs + inputs];
  Index masks[inputs];
  std::copy_n(run.data, outputs + inputs, data);
  std::copy_n(run.masks + outputs, inputs, masks);
  Packet<T> fixed[inputs];
  for (int i = Varying; i < inputs; ++i) fixed[i] = load(data[outputs + i]);
  for (Index lines = run.lines;;) {
    for_packets<T>(run.count, [&](Index at, auto width) {
      // A long formula keeps the core from reaching its next loads in time.
      for (int i = 0; i < Varying; ++i)
        __builtin_prefetch(data[outputs + i] + (at & masks[i]) + ahead);
      const auto results = formula::evaluate<F>([&](int i) {
        return i < Varying ? load(data[outputs + i] + (at & masks[i]), width) : fixed[i];
      });
      for (int i = 0; i < outputs; ++i) {
        // Memory is reused, and another core may still hold what it last read there.
        __builtin_prefetch(data[i] + at + ahead, 1);
        store(data[i] + at, results[i], width);
      }
    });
    if (--lines == 0) return;
    for (int i = 0; i < outputs + inputs; ++i) data[i] += run.line_strides[i];
  }
}

/// Its bounds are usually numbers, which would take longer to load than to use.
template <class T>
void apply_clamp(const Run<T>& run) {
  const bool bounds_vary = (run.masks[2] | run.masks[3]) != 0;
  bounds_vary ? apply<formula::Clamp, T>(run) : apply<formula::Clamp, T, 1>(run);
}

template <class T>
using Kernel = void (*)(const Run<T>&);

/// Given only 0 and 1, these give nothing else, so masks can go through them as bytes.
template <class F>
concept Logical = std::is_base_of_v<formula::Predicate, F> || std::same_as<F, formula::Copy> ||
                  std::same_as<F, formula::Minimum> || std::same_as<F, formula::Maximum>;

template <class T>
constexpr auto kernels = formula::All::table([]<class F>() -> Kernel<T> {
  if constexpr (std::floating_point<T> && std::same_as<F, formula::Clamp>) {
    return apply_clamp<T>;
  } else if constexpr (sizeof(T) == 1 ? Logical<F> : formula::DefinedOn<F, T>) {
    return apply<F, T>;
  } else {
    return nullptr;
  }
});

/// Compilers vectorize loops over bytes, but not over bools.
template <class T>
using InMemory = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;

/// Not inlined: there is one for each pair of types, and each has several callers.
template <class To, class From>
[[gnu::noinline]] void convert(To* to_typed, Index to_stride, const From* from_typed,
                               Index from_stride, Index count) {
  auto* __restrict to = reinterpret_cast<InMemory<To>*>(to_typed);
  const auto* from = reinterpret_cast<const InMemory<From>*>(from_typed);
  const auto loop = [&](auto to_step, auto from_step) {
    for (Index i = 0; i < count; ++i) {
      const auto value = from[i * from_step];
      to[i * to_step] = std::same_as<To, bool> ? value != 0 : static_cast<InMemory<To>>(value);
    }
  };
  constexpr std::integral_constant<Index, 1> forwards;
  constexpr std::integral_constant<Index, -1> backwards;
  if (to_stride == 1 && from_stride == 1) {
    loop(forwards, forwards);
  } else if (to_stride == 1 && from_stride == -1) {
    loop(forwards, backwards);
  } else {
    loop(to_stride, from_stride);
  }
}

/// Takes one thread through its share of a plan, a run along the innermost axis at a time.
template <class T>
class Walker {
 public:
  Walker(const MapPlan& plan, Index begin) : plan_(plan), takes_many_lines_(plan.rank > 1) {
    for (int axis = 0; axis < plan.rank; ++axis) {
      position_[axis] = begin == 0 ? 0 : begin % plan.sizes[axis];
      if (begin != 0) begin /= plan.sizes[axis];
    }
    for (int i = 0; i < plan.stream_count; ++i) {
      const MapPlan::Stream& stream = plan.streams[i];
      offsets_[i] = 0;
      for (int axis = 0; axis < plan.rank; ++axis)
        offsets_[i] += position_[axis] * stream.strides[axis];
      run_.data[i] = stages_[i];
      run_.masks[i] = stream.strides[0] == 0 ? 0 : -1;
      run_.line_strides[i] = 0;
      if (!stream.data) {
        store(stages_[i], Packet<T>(stream.constant.as<T>()));
      } else if (!is_direct(stream)) {
        takes_many_lines_ = false;
        if (stream.strides[0] != 0) longest_run_ = stage_size;
      } else if (plan.rank > 1) {
        run_.line_strides[i] = stream.strides[1];
      }
    }
  }

  void walk(Kernel<T> kernel, Index count) {
    while (true) {
      run_.count = std::min({count, longest_run_, plan_.sizes[0] - position_[0]});
      run_.lines = takes_many_lines_ && run_.count == plan_.sizes[0]
                       ? std::min(count / run_.count, plan_.sizes[1] - position_[1])
                       : 1;
      for (int i = 0; i < plan_.stream_count; ++i) prepare(i);
      kernel(run_);
      for (int i = 0; i < plan_.output_count; ++i) {
        if (run_.data[i] == stages_[i]) stage_out(i);
      }
      count -= run_.count * run_.lines;
      if (count == 0) return;
      if (run_.lines > 1) move(1, run_.lines - 1);
      advance();
    }
  }

 private:
  static bool is_direct(const MapPlan::Stream& stream) {
    using Typed = std::conditional_t<std::same_as<T, InMemory<bool>>, bool, T>;
    return stream.dtype == dtype_of<Typed> && stream.strides[0] == 1;
  }

  template <class Stored>
  Stored* current(int i) const {
    return reinterpret_cast<Stored*>(plan_.streams[i].data) + offsets_[i];
  }

  void prepare(int i) {
    const MapPlan::Stream& stream = plan_.streams[i];
    if (!stream.data) return;
    if (is_direct(stream)) {
      run_.data[i] = current<T>(i);
    } else if (i >= plan_.output_count) {
      stage_in(i);
    }
  }

  void stage_in(int i) {
    const Index stride = plan_.streams[i].strides[0];
    with_element(plan_.streams[i].dtype, [&]<class Stored>() {
      if (stride == 0) {
        store(stages_[i], Packet<T>(static_cast<T>(*current<Stored>(i))));
      } else {
        convert(stages_[i], 1, current<Stored>(i), stride, run_.count);
      }
    });
  }

  void stage_out(int i) {
    with_element(plan_.streams[i].dtype, [&]<class Stored>() {
      convert(current<Stored>(i), plan_.streams[i].strides[0], stages_[i], 1, run_.count);
    });
  }

  void move(int axis, Index distance) {
    position_[axis] += distance;
    for (int i = 0; i < plan_.stream_count; ++i)
      offsets_[i] += distance * plan_.streams[i].strides[axis];
  }

  void advance() {
    if (position_[0] + run_.count < plan_.sizes[0]) {
      move(0, run_.count);
      return;
    }
    if (position_[0] != 0) move(0, -position_[0]);
    int axis = 1;
    for (; position_[axis] + 1 == plan_.sizes[axis]; ++axis) move(axis, -position_[axis]);
    move(axis, 1);
  }

  alignas(Packet<T>) T stages_[most_streams][stage_size];
  const MapPlan& plan_;
  bool takes_many_lines_;  // in one run, which it can if nothing is staged
  Index position_[max_rank];
  Index offsets_[most_streams];
  Index longest_run_ = std::numeric_limits<Index>::max();
  Run<T> run_;
};

template <class T>
void walk(const MapPlan& plan, int formula) {
  parallel_for(plan.count, 0.1 * sizeof(T) * plan.stream_count, [&](Index begin, Index end) {
    Walker<T>(plan, begin).walk(kernels<T>[formula], end - begin);
  });
}

bool is_logical(const MapPlan& plan, int formula) {
  return kernels<InMemory<bool>>[formula] &&
         std::all_of(
             plan.streams, plan.streams + plan.stream_count, [](const MapPlan::Stream& stream) {
               return (stream.data ? stream.dtype : stream.constant.dtype()) == DType::boolean;
             });
}

/// A copy that swaps the two innermost axes, of one matrix or a batch of them.
bool is_transposition(const MapPlan& plan, int formula) {
  const MapPlan::Stream& out = plan.streams[0];
  const MapPlan::Stream& in = plan.streams[1];
  return formula == formula::All::position_of<formula::Copy>() &&
         (plan.rank == 2 || plan.rank == 3) && is_floating(in.dtype) && in.dtype == out.dtype &&
         out.strides[0] == 1 && in.strides[1] == 1 && in.strides[0] > 1;
}

template <class T>
void transpose(const MapPlan& plan) {
  constexpr Index block = 64;
  const MapPlan::Stream& out = plan.streams[0];
  const MapPlan::Stream& in = plan.streams[1];
  const Index blocks = ceil_div(plan.sizes[1], block);
  const Index matrices = plan.rank == 3 ? plan.sizes[2] : 1;
  parallel_for(matrices * blocks, 1.0 * block * plan.sizes[0], [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index first = task % blocks * block;
      const auto start = [&](const MapPlan::Stream& stream) {
        return reinterpret_cast<T*>(stream.data) + first * stream.strides[1] +
               (plan.rank == 3 ? task / blocks * stream.strides[2] : 0);
      };
      for_packets<T>(plan.sizes[0], [&](Index at, auto width) {
        transpose_strip(start(in) + at * in.strides[0], in.strides[0], plan.sizes[0] - at,
                        std::min(block, plan.sizes[1] - first), start(out) + at, out.strides[1],
                        width);
      });
    }
  });
}

/// A copy of whole lines that converts or strides, and so would otherwise be staged.
bool is_conversion(const MapPlan& plan, int formula) {
  const MapPlan::Stream& out = plan.streams[0];
  const MapPlan::Stream& in = plan.streams[1];
  return formula == formula::All::position_of<formula::Copy>() && plan.rank <= 2 && in.data &&
         in.data != out.data && in.strides[0] != 0 && out.strides[0] == 1 &&
         (in.strides[0] != 1 || in.dtype != out.dtype);
}

template <class To, class From>
void convert_lines(const MapPlan& plan) {
  const MapPlan::Stream& out = plan.streams[0];
  const MapPlan::Stream& in = plan.streams[1];
  parallel_for(plan.count, 0.05 * (sizeof(To) + sizeof(From)), [&](Index at, Index end) {
    for (Index line = at / plan.sizes[0], i = at % plan.sizes[0]; at < end; ++line, i = 0) {
      const auto offset = [&](const MapPlan::Stream& stream) {
        return i * stream.strides[0] + (plan.rank == 2 ? line * stream.strides[1] : 0);
      };
      const Index count = std::min(end - at, plan.sizes[0] - i);
      convert(reinterpret_cast<To*>(out.data) + offset(out), 1,
              reinterpret_cast<const From*>(in.data) + offset(in), in.strides[0], count);
      at += count;
    }
  });
}

}  // namespace

void CpuBackend::map(const Map& call) {
  if (copy_if_short(call)) return;
  const MapPlan plan(call, [](const Array& array) { return array.host_data<std::byte>(); });
  if (is_logical(plan, call.formula)) {
    walk<InMemory<bool>>(plan, call.formula);
  } else if (is_transposition(plan, call.formula)) {
    with_floating(call.compute, [&]<class T>() { transpose<T>(plan); });
  } else if (is_conversion(plan, call.formula)) {
    with_element(plan.streams[0].dtype, [&]<class To>() {
      with_element(plan.streams[1].dtype, [&]<class From>() { convert_lines<To, From>(plan); });
    });
  } else {
    with_number(call.compute, [&]<class T>() { walk<T>(plan, call.formula); });
  }
}

void CpuBackend::uniform(std::uint64_t key, const Array& out) {
  with_floating(out.dtype(), [&]<class T>() {
    parallel_for(out.count(), 1, [key, data = out.host_data<T>()](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) data[i] = uniform_at<T>(key, i);
    });
  });
}

}  // namespace ferry::cpu
