#pragma once

#include <ferry/models/char_rnn.h>

namespace ferry::models {

struct SampleRequest {
  std::string prime{};  ///< UTF-8 text to go on from; without one, the model starts a new line
  Index length = 500;   ///< the characters to write after it
  SampleOptions choice{};
};

/// Hands the prime and then the new text to `write` in whole characters, at most every 10 ms and at
/// the end.
void sample_text(const CharRnn& model, const SampleRequest& request, Generator& generator,
                 const std::function<void(std::string_view)>& write);

/// The same as one string.
std::string sample_text(const CharRnn& model, const SampleRequest& request,
                        Generator& generator = default_generator());

}  // namespace ferry::models
