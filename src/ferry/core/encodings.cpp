#include <ferry/core/encodings.h>
#include <ferry/core/error.h>

#include <bit>

namespace ferry::detail {
namespace {

float from_half(std::uint16_t half) {
  const std::uint32_t magnitude = half & 0x7fffU;
  const std::uint32_t shifted = magnitude << 13U;
  const auto tiny = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const std::uint32_t other = shifted + (magnitude >= 0x7c00U ? 224U << 23U : 112U << 23U);
  // A mask, since a branch here keeps the loop over a tensor from being vectorized.
  const std::uint32_t is_tiny = magnitude < 0x0400U ? ~0U : 0U;
  return std::bit_cast<float>((tiny & is_tiny) | (other & ~is_tiny) | (half & 0x8000U) << 16U);
}

float from_bfloat(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
bool from_byte(std::uint8_t byte) { return byte != 0; }

void read_bytes(InputFile& in, void* place, std::size_t size) {
  if (in.read(place, size) < size) fail("it is cut short, within its tensors");
}

void as_stored(InputFile& in, const Array& out) {
  read_bytes(in, out.host_data<void>(), out.bytes());
}

template <class Stored, auto Convert>
void decode(InputFile& in, const Array& out) {
  std::array<Stored, 1 << 15> buffer;
  auto* values = out.host_data<decltype(Convert(Stored{}))>();
  for (Index left = out.count(); left > 0; left -= std::ssize(buffer)) {
    const std::span stored(buffer.data(), std::min(left, std::ssize(buffer)));
    read_bytes(in, stored.data(), stored.size_bytes());
    values = std::ranges::transform(stored, values, Convert).out;
  }
}

}  // namespace

constinit const std::array<Encoding, 7> encodings{
    Encoding{"F32", DType::float32, 4, as_stored},
    Encoding{"F64", DType::float64, 8, as_stored},
    Encoding{"I64", DType::int64, 8, as_stored},
    Encoding{"I32", DType::int32, 4, as_stored},
    Encoding{"BOOL", DType::boolean, 1, decode<std::uint8_t, from_byte>},
    Encoding{"F16", DType::float32, 2, decode<std::uint16_t, from_half>},
    Encoding{"BF16", DType::float32, 2, decode<std::uint16_t, from_bfloat>},
};

}  // namespace ferry::detail
