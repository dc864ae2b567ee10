#include <ferry/core/error.h>
#include <ferry/models/merges.h>
#include <ferry/models/text.h>

#include <cmath>
#include <cstring>
#include <queue>
#include <utility>

namespace ferry::models {
namespace {

enum Wire : std::uint8_t { varint = 0, sized = 2, fixed32 = 5 };

/// A protobuf field's number and its type on the wire, as they are stored.
constexpr std::uint64_t tag(std::uint64_t number, Wire wire) { return number << 3U | wire; }

// From sentencepiece_model.proto.
constexpr auto piece = tag(1, sized), trainer = tag(2, sized), normalizer = tag(3, sized);
constexpr auto spelling = tag(1, sized), score = tag(2, fixed32), piece_type = tag(3, varint);
constexpr auto model_type = tag(3, varint), table = tag(2, sized);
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

struct Piece {
  std::string_view text;
  float score = 0;
  std::uint64_t type = normal_piece;
};

Piece read_piece(std::string_view fields) {
  Piece read;
  while (!fields.empty()) {
    const Field field = take_field(fields);
    if (field.tag == spelling) read.text = field.bytes;
    if (field.tag == score) std::memcpy(&read.score, field.bytes.data(), sizeof read.score);
    if (field.tag == piece_type) read.type = field.number;
  }
  require(!read.text.empty() && std::isfinite(read.score));
  require(read.type == normal_piece || read.type == unknown_piece);
  return read;
}

}  // namespace

Merges::Merges(std::string_view serialized) : serialized_(serialized) {
  bool has_type = false;
  while (!serialized.empty()) {
    Field part = take_field(serialized);
    if (part.tag == piece) {
      const Piece read = read_piece(part.bytes);
      if (read.type == normal_piece) require(scores_.emplace(read.text, read.score).second);
      continue;
    }
    require(part.tag == trainer || part.tag == normalizer);
    while (!part.bytes.empty()) {
      const Field field = take_field(part.bytes);
      if (part.tag == trainer && field.tag == model_type) {
        require(field.number == byte_pairs);
        has_type = true;
      } else if (part.tag == normalizer && field.tag == table) {
        require(field.bytes.empty());
      }
    }
  }
  require(has_type);
}

std::vector<std::string> Merges::apply(std::string_view text) const {
  // A piece is known by the byte that it starts at. One that has been swallowed has no end.
  struct Neighbours {
    Index previous = -1, end = -1;
  };
  struct Candidate {
    float score;
    Index start, end;
    bool operator<(const Candidate& other) const {
      return score != other.score ? score < other.score : start > other.start;
    }
  };
  const Index size = std::ssize(text);
  std::vector<Neighbours> at(size + 1);
  std::priority_queue<Candidate> candidates;
  const auto end_of_pair = [&](Index start) {
    return start < 0 || at[start].end < 0 ? -1 : at[at[start].end].end;
  };
  const auto consider = [&](Index start) {
    const Index end = end_of_pair(start);
    const auto found = end < 0 ? scores_.end() : scores_.find(text.substr(start, end - start));
    if (found != scores_.end()) candidates.push({found->second, start, end});
  };
  const auto extend = [&](Index start, Index end) {
    at[start].end = end;
    at[end].previous = start;
    consider(at[start].previous);
    consider(start);
  };

  for (std::string_view rest = text; !rest.empty();) {
    const Index start = size - std::ssize(rest);
    extend(start, start + std::ssize(take_character(rest)));
  }
  while (!candidates.empty()) {
    const Candidate best = candidates.top();
    candidates.pop();
    if (end_of_pair(best.start) != best.end) continue;
    at[at[best.start].end].end = -1;
    extend(best.start, best.end);
  }

  std::vector<std::string> pieces;
  for (Index start = 0; start < size; start = at[start].end) {
    pieces.emplace_back(text.substr(start, at[start].end - start));
  }
  return pieces;
}

}  // namespace ferry::models
