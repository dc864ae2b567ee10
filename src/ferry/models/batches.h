// Sentences as tensors, and which sentences go together.
#pragma once

#include <ferry/models/subwords.h>

namespace ferry::models {

struct Padded {
  /// Sentences as an encoder reads them, each followed by the end mark.
  static Padded sources(std::span<const Ids> sentences);

  Tensor ids;  ///< [time, batch]
  Lengths lengths;
  FERRY_MEMBERS(ids, lengths);
};

/// Pairs in order of falling target length, so that those still running at a step are the first.
struct PairBatch {
  /// From sentences without marks, in any order.
  static PairBatch of(std::span<const Ids> sources, std::span<const Ids> targets);

  Padded source;
  Padded inputs;              ///< the start mark and the target words
  Tensor targets;             ///< [tokens]: the words and end marks, step by step, without padding
  std::vector<Index> owners;  ///< for each token, the position that its pair was given at
  FERRY_MEMBERS(source, inputs, targets, owners);
};

/// Throws, naming its line, if a pair from `first` on is too long to train on or to score.
void check_lengths(const Pairs& pairs, Index first = 0);
/// What pairs that are to be cut into subwords must pass too. Counting the subwords themselves
/// would have to wait for them to be learned.
void check_characters(const Pairs& pairs);

/// Makes batches of a corpus for a model's vocabularies. The corpus must outlive it.
class PairEncoder {
 public:
  PairEncoder(const Pairs& pairs, const Vocabulary& source_words, const Vocabulary& target_words);
  PairBatch batch(std::span<const Index> rows) const;

 private:
  const Pairs* pairs_;
  Ids source_ids_, target_ids_;  // the model's id for each of the corpus's
};

/// 0 stands for no limit. A sentence that is over the limit by itself goes alone.
struct BatchLimits {
  Index sentences = 0;
  Index tokens = 0;  ///< on the longer side, with marks and padding
};

/// Sentences with more tokens than this get smaller batches by default, so that one runaway line
/// does not pad a whole batch to its length.
inline constexpr Index long_sentence = 256;

using Groups = std::vector<std::vector<Index>>;

/// The lengths of an item's source and target, in words.
using LengthsOf = std::function<std::pair<Index, Index>(Index)>;

/// Sorts `items` by length, keeping the order of equals, and cuts them into batches.
Groups group_by_length(std::span<const Index> items, const LengthsOf& lengths_of,
                       BatchLimits limits);

/// The same for a corpus. With a generator, pairs of equal lengths and the batches are shuffled;
/// how many batches there are does not depend on it.
Groups group_by_length(const Pairs& pairs, BatchLimits limits, Generator* shuffler = nullptr);

/// 0, 1, ..., count - 1.
std::vector<Index> positions(Index count);

}  // namespace ferry::models
