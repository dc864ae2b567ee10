// The one reader of text. Whatever it hands on is valid UTF-8 in Unicode's composed form (NFC).
#pragma once

#include <ferry/core/shape.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::models {

struct TextFile {
  std::filesystem::path path{};
  std::string encoding = "UTF-8";  ///< any name that iconv knows
};

/// Reads a file or a pipe line by line. A line ends at LF or CRLF, or at CR in text that has no LF.
/// Bytes that are not text are an error with the file, the line and the cause.
class LineReader {
 public:
  explicit LineReader(const TextFile& file);
  static LineReader standard_input(const std::string& encoding = "UTF-8");
  /// `name` stands for the bytes in messages.
  static LineReader of(std::string_view bytes, std::string name,
                       const std::string& encoding = "UTF-8");

  LineReader(LineReader&&) noexcept;
  LineReader& operator=(LineReader&&) noexcept;
  ~LineReader();

  /// The next line, without its end. One that is over the limit is an error.
  std::optional<std::string> next();
  /// The same as running text: every line end that it has, even a lone CR, becomes one "\n". A
  /// line that is over the limit may come in parts.
  std::optional<std::string> next_with_end();
  /// Everything that is left, as running text.
  std::string rest();
  /// Whether `next` would give a line without waiting.
  bool ready();

  const std::string& name() const;
  /// The number of the line that was read last, from 1.
  Index line() const;

 private:
  struct Source;
  explicit LineReader(std::unique_ptr<Source> source);

  std::unique_ptr<Source> source_;
};

/// The pieces of `text` between runs of white space of any kind, as Python's `str.split` gives.
std::vector<std::string_view> split_words(std::string_view text);

/// Whether it has no words.
bool is_blank(std::string_view text);

/// Removes the first character (code point) from `text` and returns it.
std::string_view take_character(std::string_view& text);

std::int32_t code_point(std::string_view character);

/// For messages: `'é' (U+00E9)`.
std::string describe_character(std::string_view character);

}  // namespace ferry::models
