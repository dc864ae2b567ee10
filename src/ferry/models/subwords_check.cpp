// SentencePiece installs no reader for its own messages, so this walks protobuf's wire format.
#include <ferry/core/error.h>
#include <ferry/models/subwords_check.h>

#include <cstdint>
#include <utility>

namespace ferry::models {
namespace {

enum Wire : std::uint8_t { varint = 0, sized = 2, fixed32 = 5 };

/// A field's number and its type on the wire, as they are stored.
constexpr std::uint64_t tag(std::uint64_t number, Wire wire) { return number << 3U | wire; }

// From sentencepiece_model.proto.
constexpr auto piece = tag(1, sized), trainer = tag(2, sized), normalizer = tag(3, sized);
constexpr auto piece_type = tag(3, varint), model_type = tag(3, varint), table = tag(2, sized);
constexpr std::uint64_t normal_piece = 1, unknown_piece = 2, byte_pairs = 2;

void require(bool holds) {
  if (!holds) fail("its subwords are damaged, or are not plain byte-pair merges");
}

std::string_view take_bytes(std::string_view& rest, std::uint64_t count) {
  require(count <= rest.size());
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

std::uint64_t take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    require(shift < 64);
    const auto byte = static_cast<std::uint8_t>(take_bytes(rest, 1).front());
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

struct Field {
  std::uint64_t tag;
  std::uint64_t number = 0;
  std::string_view bytes{};
};

Field take_field(std::string_view& rest) {
  Field field{take_varint(rest)};
  const std::uint64_t wire = field.tag & 7U;
  require(field.tag <= UINT32_MAX && (wire == varint || wire == sized || wire == fixed32));
  if (wire == varint) {
    field.number = take_varint(rest);
  } else {
    field.bytes = take_bytes(rest, wire == sized ? take_varint(rest) : 4);
  }
  return field;
}

}  // namespace

void check_plain_merges(std::string_view serialized) {
  bool has_type = false;
  while (!serialized.empty()) {
    Field part = take_field(serialized);
    require(part.tag == piece || part.tag == trainer || part.tag == normalizer);
    while (!part.bytes.empty()) {
      const Field field = take_field(part.bytes);
      if (part.tag == piece && field.tag == piece_type) {
        require(field.number == normal_piece || field.number == unknown_piece);
      } else if (part.tag == trainer && field.tag == model_type) {
        require(field.number == byte_pairs);
        has_type = true;
      } else if (part.tag == normalizer && field.tag == table) {
        require(field.bytes.empty());
      }
    }
  }
  require(has_type);
}

}  // namespace ferry::models
