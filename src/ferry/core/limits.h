// How large anything that comes from outside may be. Each limit is checked before memory is taken
// on its account. docs/limits.md lists them for users.
#pragma once

#include <ferry/core/error.h>
#include <ferry/core/shape.h>

namespace ferry::limits {

/// Of a tensor, so that its bytes can be counted.
inline constexpr Index elements = Index{1} << 56;
inline constexpr Index threads = 1024;

// A file of tensors.
inline constexpr Index header_bytes = 100'000'000;  ///< as in the safetensors format
inline constexpr Index json_depth = 32;
inline constexpr Index json_values = 4'000'000;

// Text.
inline constexpr Index line_bytes = 1 << 20;  ///< not for running text
inline constexpr Index marks_in_a_row = 256;  ///< putting them in order takes quadratic time
inline constexpr Index columns = 4096;
inline constexpr Index sentence_tokens = 20'000;  ///< and characters, in a pair for subwords
/// Source tokens times target tokens, wherever all of a pair's attention is held at once.
inline constexpr Index attention_weights = 4'000'000;
/// The same in characters, for a pair that is to be cut into subwords. English has five to a token.
inline constexpr Index character_weights = 25 * attention_weights;

// The bundled models.
inline constexpr Index layers = 1000;
inline constexpr Index width = 1'000'000;
inline constexpr Index subwords = 1'000'000;
inline constexpr Index batch = 1'000'000;
inline constexpr Index seq_len = 1'000'000;
inline constexpr Index beam = 10'000;
inline constexpr Index beam_tokens = 1'000'000;  ///< the beam times the source's tokens
/// The beam times the square of the source's tokens, in a search that keeps its attention.
inline constexpr Index beam_attention = 100'000'000;
inline constexpr double length_penalty = 10;

/// Throws if `value` is over `limit`. The parts say what it is the value of.
template <class... Parts>
void check(Index value, Index limit, const Parts&... what) {
  if (value > limit) fail(what..., " is ", value, ", over the limit of ", limit);
}

/// Checks the nesting and the number of values without parsing, which would recurse and allocate.
void check_json(std::string_view text, std::string_view what);

/// Throws OutOfMemory if the process could never have that much. Linux would promise it piece by
/// piece, and then kill the process, or another one.
void check_memory(double bytes, std::string_view what);

}  // namespace ferry::limits
