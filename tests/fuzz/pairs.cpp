// Any bytes, as a table and as two aligned files, must give clean pairs or a ferry::Error.
#include <ferry/core/error.h>
#include <ferry/models/corpus.h>

#include "input.h"

namespace ferry::test {
namespace {

using namespace models;

void check_clean(const Pairs& pairs) {
  require(pairs.target.size() == pairs.size() && std::ssize(pairs.lines) == pairs.size());
  require(std::ranges::adjacent_find(pairs.lines, std::greater_equal{}) == pairs.lines.end());
  for (const Sentences* side : {&pairs.source, &pairs.target}) {
    for (const std::string& word : side->words().symbols()) {
      require(!word.empty() && word.find_first_of(" \t\r\n") == word.npos);
      for (std::string_view rest = word; !rest.empty();)
        require(code_point(take_character(rest)) > 0);
    }
  }
}

void read_as_table(const TextFile& file) { check_clean(read_pairs(file)); }

void read_beside_itself(const TextFile& file) {
  const Pairs pairs = read_pairs(file, file);
  check_clean(pairs);
  for (Index i = 0; i < pairs.size(); ++i) require(pairs.source.spell(i) == pairs.target.spell(i));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const bool wide = size > 1 && bytes[0] == 0xFF && bytes[1] == 0xFE;
  const TextFile file{as_file(bytes, size), wide ? "UTF-16" : "UTF-8"};
  for (const auto read : {read_as_table, read_beside_itself}) {
    try {
      read(file);
    } catch (const Error& error) {
      require(std::string_view(error.what()).find(", line ") != std::string_view::npos);
    }
  }
  return 0;
}

}  // namespace ferry::test
