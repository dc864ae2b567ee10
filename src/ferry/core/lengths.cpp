#include <ferry/core/error.h>
#include <ferry/core/lengths.h>

namespace ferry {

void Lengths::check(std::string_view op, Index steps, Index batch) const {
  if (size() != batch) {
    fail(op, ": there are ", size(), " lengths for a batch of ", batch,
         "; sequences are [time, batch, ...]");
  }
  for (const Index length : values_) {
    if (length < 0 || length > steps) {
      fail(op, ": the length ", length, " is outside 0 to ", steps, ", the number of steps");
    }
  }
}

}  // namespace ferry
