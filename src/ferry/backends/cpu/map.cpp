// Element-wise formulas. Each has one kernel, for dense runs of its compute type; operands that are
// strided or of another dtype are staged through small buffers on the way in and out.
#include <ferry/backends/cpu/backend.h>
#include <ferry/backends/cpu/packet.h>
#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/map_plan.h>
#include <ferry/backends/rules.h>

namespace ferry::cpu {
namespace {

constexpr int most_streams = MapPlan::most_streams;
constexpr Index stage_size = 256;

/// Dense operands, outputs first. An input whose mask is 0 is one packet, used throughout.
template <class T>
struct Run {
  T* data[most_streams];
  Index masks[most_streams];
  Index count;
};

template <class F, class T>
[[gnu::flatten]] void apply(const Run<T>& run) {
  constexpr int inputs = formula::input_count<F>;
  constexpr int outputs = formula::output_count<F>;
  static_assert(inputs + outputs <= most_streams);
  // Copies, which the stores below cannot be suspected of changing.
  T* data[outputs + inputs];
  Index masks[inputs];
  std::copy_n(run.data, outputs + inputs, data);
  std::copy_n(run.masks + outputs, inputs, masks);
  for_packets<T>(run.count, [&](Index at, auto width) {
    const auto results = formula::evaluate<F>(
        [&](int i) { return load(data[outputs + i] + (at & masks[i]), width); });
    for (int i = 0; i < outputs; ++i) store(data[i] + at, results[i], width);
  });
}

template <class T>
using Kernel = void (*)(const Run<T>&);

template <class T>
constexpr auto kernels = formula::All::table([]<class F>() -> Kernel<T> {
  if constexpr (formula::DefinedOn<F, T>) {
    return apply<F, T>;
  } else {
    return nullptr;
  }
});

template <class To, class From>
void convert(To* to, Index to_stride, const From* from, Index from_stride, Index count) {
  if (to_stride == 1 && from_stride == 1) {
    for (Index i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  } else {
    for (Index i = 0; i < count; ++i) to[i * to_stride] = static_cast<To>(from[i * from_stride]);
  }
}

/// Takes one thread through its share of a plan, a run along the innermost axis at a time.
template <class T>
class Walker {
 public:
  Walker(const MapPlan& plan, Index begin) : plan_(plan) {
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
      if (!stream.data) {
        store(stages_[i], Value<T>(stream.constant.as<T>()));
      } else if (stream.strides[0] != 0 && !is_direct(stream)) {
        longest_run_ = stage_size;
      }
    }
  }

  void walk(Kernel<T> kernel, Index count) {
    while (true) {
      run_.count = std::min({count, longest_run_, plan_.sizes[0] - position_[0]});
      for (int i = 0; i < plan_.stream_count; ++i) prepare(i);
      kernel(run_);
      for (int i = 0; i < plan_.output_count; ++i) {
        if (run_.data[i] == stages_[i]) stage_out(i);
      }
      count -= run_.count;
      if (count == 0) return;
      advance();
    }
  }

 private:
  static bool is_direct(const MapPlan::Stream& stream) {
    return stream.dtype == dtype_of<T> && stream.strides[0] == 1;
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
        store(stages_[i], Value<T>(static_cast<T>(*current<Stored>(i))));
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

  alignas(Value<T>) T stages_[most_streams][stage_size];
  const MapPlan& plan_;
  Index position_[max_rank];
  Index offsets_[most_streams];
  Index longest_run_ = std::numeric_limits<Index>::max();
  Run<T> run_;
};

}  // namespace

void CpuBackend::map(const Map& call) {
  const MapPlan plan(call, [](const Array& array) { return array.host_data<std::byte>(); });
  with_number(call.compute, [&]<class T>() {
    parallel_for(plan.count, 0.2 * plan.stream_count, [&](Index begin, Index end) {
      Walker<T>(plan, begin).walk(kernels<T>[call.formula], end - begin);
    });
  });
}

void CpuBackend::uniform(std::uint64_t key, const Array& out) {
  with_floating(out.dtype(), [&]<class T>() {
    parallel_for(out.count(), 1, [key, data = out.host_data<T>()](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) data[i] = uniform_at<T>(key, i);
    });
  });
}

}  // namespace ferry::cpu
