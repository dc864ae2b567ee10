// Applies a SentencePiece model without SentencePiece, which crashes on a damaged one and which
// distributions do not ship for static linking.
#pragma once

#include <ferry/core/shape.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::models {

class Merges {
 public:
  /// Throws unless the model has only byte-pair pieces, as those that ferry learns do.
  explicit Merges(std::string_view serialized);

  const std::string& serialized() const { return serialized_; }
  /// With SentencePiece's <unk>.
  Index size() const { return std::ssize(scores_) + 1; }
  bool has(std::string_view piece) const { return scores_.contains(piece); }

  /// Starts from characters, and joins the two neighbours whose piece scores highest, the leftmost
  /// of equals, until no two make a piece.
  std::vector<std::string> apply(std::string_view text) const;

 private:
  std::string serialized_;
  std::map<std::string, float, std::less<>> scores_;
};

}  // namespace ferry::models
