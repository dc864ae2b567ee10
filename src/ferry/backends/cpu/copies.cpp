// Copies that convert nothing, and so only move bytes.
#include <ferry/backends/cpu/host.h>
#include <ferry/backends/cpu/parallel.h>
#include <ferry/backends/map_plan.h>
#include <ferry/core/formulas.h>

#include <cstring>

namespace ferry::cpu {
namespace {

bool is_plain_copy(const Map& call) {
  const Array* in = call.inputs.front().array;
  return call.formula == formula::All::position_of<formula::Copy>() && in &&
         in->dtype() == call.outputs.front()->dtype();
}

/// A copy of equally spaced lines, all in bytes.
struct Lines {
  std::byte* to;
  const std::byte* from;
  Index count, length, to_stride, from_stride;
};

std::optional<Lines> as_long_lines(const Map& call) {
  if (!is_plain_copy(call)) return {};
  const MapPlan plan(call, [](const Array& array) { return array.host_data<std::byte>(); });
  const MapPlan::Stream& out = plan.streams[0];
  const MapPlan::Stream& in = plan.streams[1];
  const auto size = static_cast<Index>(size_of(out.dtype));
  if (plan.rank != 2 || out.strides[0] != 1 || in.strides[0] != 1 || plan.sizes[0] * size < 512) {
    return {};
  }
  return Lines{out.data,
               in.data,
               plan.sizes[1],
               plan.sizes[0] * size,
               out.strides[1] * size,
               in.strides[1] * size};
}

}  // namespace

bool HostBackend::copy_if_short(const Map& call) {
  if (!is_plain_copy(call)) return false;
  const Array& out = *call.outputs.front();
  const Array& in = *call.inputs.front().array;
  if (out.bytes() > 16 << 10 || in.count() != out.count() || !in.is_contiguous() ||
      !out.is_contiguous())
    return false;
  std::memmove(out.host_data<void>(), in.host_data<void>(), out.bytes());
  return true;
}

// Copies that lie side by side, as those of `cat` do, go line by line. One after the other, each
// would have the hardware fetch its neighbours' memory too.
void HostBackend::map_many(std::span<const Map> calls) {
  std::vector<Lines> copies;
  Index bytes = 0;
  for (const Map& call : calls) {
    const auto lines = as_long_lines(call);
    if (!lines || (!copies.empty() && lines->count != copies[0].count))
      return Backend::map_many(calls);
    copies.push_back(*lines);
    bytes += lines->length;
  }
  if (copies.empty()) return;
  parallel_for(copies[0].count, 0.1 * bytes, [&](Index begin, Index end) {
    for (Index line = begin; line < end; ++line) {
      for (const auto& [to, from, count, length, to_stride, from_stride] : copies)
        std::memmove(to + line * to_stride, from + line * from_stride, length);
    }
  });
}

}  // namespace ferry::cpu
