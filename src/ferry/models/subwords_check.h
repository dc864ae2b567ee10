#pragma once

#include <string_view>

namespace ferry::models {

/// Throws unless a serialized SentencePiece model has only byte-pair pieces, as those that ferry
/// learns do. SentencePiece trusts the rest, such as a normalizer's table, and crashes on damage.
void check_plain_merges(std::string_view serialized);

}  // namespace ferry::models
