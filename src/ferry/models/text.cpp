#include <fcntl.h>
#include <ferry/core/limits.h>
#include <ferry/models/text.h>
#include <iconv.h>
#include <poll.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <iomanip>
#include <utility>

namespace ferry::models {
namespace {

constexpr std::size_t block_size = 1 << 16;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr auto nowhere = std::string::npos;

// std::format would add a quarter of a megabyte to a static program that only translates.
std::string hexadecimal(std::uint32_t number, int digits) {
  return text_of(std::hex, std::uppercase, std::setfill('0'), std::setw(digits), number);
}

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

bool is_space(std::string_view character) {
  if (const char c = character.front(); is_ascii(c)) {
    return (c >= '\t' && c <= '\r') || (c >= '\x1c' && c <= ' ');
  }
  const std::int32_t code = code_point(character);
  const auto category = utf8proc_category(code);
  return code == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

Index most_marks_in_a_row(std::string_view text) {
  Index most = 0;
  for (Index run = 0; !text.empty(); most = std::max(most, run)) {
    const auto category = utf8proc_category(code_point(take_character(text)));
    run = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME ? run + 1 : 0;
  }
  return most;
}

/// The last place within `text` at which both parts read as they would together; 0 if there is
/// none.
std::size_t last_clean_cut(std::string_view text) {
  for (std::size_t cut = text.size(), at = cut; at-- > 0;) {
    if (continues_character(text[at])) continue;
    const std::string_view rest = text.substr(cut);
    if (!rest.empty() && text[at] != '\r' &&
        utf8proc_grapheme_break(code_point(text.substr(at)), code_point(rest))) {
      return cut;
    }
    cut = at;
  }
  return 0;
}

/// Files that were joined with `cat` or `paste` have a mark wherever a part begins.
void append_without_marks(std::string& text, std::string_view more) {
  for (std::size_t at = 0; (at = more.find(byte_order_mark)) != nowhere;) {
    text += more.substr(0, at);
    more.remove_prefix(at + byte_order_mark.size());
  }
  text += more;
}

/// Why text that begins with `start` could not be read; `cause` unless the start says more.
std::string diagnosis(std::string_view start, const std::string& cause) {
  using namespace std::string_view_literals;
  for (const auto& [signature, packer] : {std::pair{"\x1F\x8B", "gzip"},
                                          {"BZh", "bzip2"},
                                          {"\xFD\x37zX", "xz"},
                                          {"\x28\xB5\x2F\xFD", "zstd"}}) {
    if (!start.starts_with(signature)) continue;
    return text_of("this is ", packer, " data, not text; unpack it with ", packer, " -d");
  }
  if (start.starts_with("PK\x03\x04")) {
    return "this is a zip archive or a spreadsheet, not text; unpack it, or export it as text";
  }
  for (const auto& [mark, encoding] : {std::pair{"\xFF\xFE\0\0"sv, "UTF-32"},
                                       {"\0\0\xFE\xFF"sv, "UTF-32"},
                                       {"\xFF\xFE"sv, "UTF-16"},
                                       {"\xFE\xFF"sv, "UTF-16"}}) {
    if (!start.starts_with(mark)) continue;
    return text_of("this looks like ", encoding, "; save it as UTF-8, or give --encoding ",
                   encoding);
  }
  return cause;
}

}  // namespace

/// Bytes on their way to UTF-8.
struct LineReader::Source {
  Source(std::string given_name, std::string given_encoding)
      : name(std::move(given_name)),
        encoding(std::move(given_encoding)),
        converter(::iconv_open("UTF-8", encoding.c_str())) {
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      fail("the encoding '", encoding, "' is unknown; `iconv -l` lists the known ones");
    }
  }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() {
    ::iconv_close(converter);
    if (descriptor >= 0) ::close(descriptor);
  }

  [[noreturn]] void fail_with_errno() const {
    const std::string cause = std::generic_category().message(errno);
    fail("cannot read ", name, ": ", cause);
  }

  void adopt(int opened) {
    if (opened < 0) fail_with_errno();
    descriptor = opened;
  }

  bool has_input(int milliseconds) const {
    pollfd request{descriptor, POLLIN, 0};
    return ::poll(&request, 1, milliseconds) > 0;
  }

  void read_block() {
    std::string block(block_size, '\0');
    ssize_t count = 0;
    while ((count = ::read(descriptor, block.data(), block.size())) < 0) {
      if (errno != EINTR && errno != EAGAIN) fail_with_errno();
      has_input(-1);
    }
    decode({block.data(), static_cast<std::size_t>(count)}, count == 0);
  }

  /// Stops at the first fault, which is raised only after the lines before it have been read.
  void decode(std::string_view bytes, bool last) {
    constexpr std::size_t signature = 4;
    start += bytes.substr(0, signature - start.size());
    undecoded += bytes;
    text.erase(0, position);
    searched -= std::exchange(position, 0);

    std::string decoded;
    char* in = undecoded.data();
    std::size_t in_left = undecoded.size();
    int problem = E2BIG;
    while (problem == E2BIG) {
      std::size_t room = in_left + 16;
      decoded.append(room, '\0');
      char* out = decoded.data() + decoded.size() - room;
      problem = ::iconv(converter, &in, &in_left, &out, &room) == nowhere ? errno : 0;
      // Some converters hold a letter back, in case an accent follows.
      if (problem == 0 && last && ::iconv(converter, nullptr, nullptr, &out, &room) == nowhere) {
        problem = errno;
      }
      decoded.resize(decoded.size() - room);
    }
    if (const std::size_t zero = decoded.find('\0'); zero != nowhere) {
      decoded.resize(zero);
      fault = "it has a zero byte, so it is binary data or UTF-16 (try --encoding UTF-16LE)";
    } else if (problem == EILSEQ || (problem != 0 && last)) {
      fault = text_of("the byte 0x", hexadecimal(static_cast<unsigned char>(*in), 2),
                      " is not valid ", encoding,
                      "; name the file's encoding, as in --encoding WINDOWS-1252 for Latin-1");
    }
    append_without_marks(text, decoded);
    undecoded.erase(0, undecoded.size() - in_left);
    exhausted = last || !fault.empty();
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail(name, ", line ", line + 1, ": ", cause...);
  }

  bool is_full() const { return static_cast<Index>(text.size() - position) > limits::line_bytes; }

  /// Where the next line ends, if that is known yet.
  std::size_t line_end(bool running) {
    const std::size_t end = text.find(separator, searched);
    searched = end == nowhere ? text.size() : end;
    const bool too_late_for_lf = exhausted || (!running && is_full());
    if (end != nowhere || !too_late_for_lf || line > 0 || separator == '\r') return end;
    separator = '\r';
    searched = position;
    line = returns_taken;
    return line_end(running);
  }

  bool needs_input(bool running) {
    return line_end(running) == nowhere && !exhausted && !is_full();
  }

  std::string composed(std::string_view raw) const {
    if (std::ranges::all_of(raw, is_ascii)) return std::string(raw);
    if (std::ssize(raw) > limits::marks_in_a_row &&
        most_marks_in_a_row(raw) > limits::marks_in_a_row) {
      refuse("a character has more combining marks than the limit of ", limits::marks_in_a_row);
    }
    utf8proc_uint8_t* result = nullptr;
    // Without STABLE it would also compose what NFC keeps apart, such as a musical note and its
    // stem. NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the values are flags
    const auto nfc = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    const auto size = utf8proc_map(bytes_of(raw), std::ssize(raw), &result, nfc);
    if (size < 0) refuse(utf8proc_errmsg(size));
    const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
    return {reinterpret_cast<const char*>(result), static_cast<std::size_t>(size)};
  }

  /// The next line. Running text has no limit, since a long line of it is taken in parts.
  std::optional<std::string> take(bool running) {
    while (needs_input(running)) read_block();
    const std::size_t end = line_end(running);
    line_had_end = end != nowhere;
    if (!line_had_end && !fault.empty()) refuse(line == 0 ? diagnosis(start, fault) : fault);
    std::string_view raw = std::string_view(text).substr(0, end).substr(position);
    const bool partial = running && !line_had_end && !exhausted;
    if (partial) raw = raw.substr(0, last_clean_cut(raw));
    if (running ? partial && raw.empty() : std::ssize(raw) > limits::line_bytes) {
      refuse("it is longer than the limit of ", limits::line_bytes, " bytes");
    }
    if (separator == '\r' && raw.contains('\n')) {
      refuse("it has an LF, but the lines before it end in CR; use one kind of line end");
    }
    searched = position += raw.size() + (line_had_end ? 1 : 0);

    if (raw.empty() && !line_had_end && !partial) return {};
    for (; raw.ends_with('\r'); raw.remove_suffix(1)) line_had_end = true;
    std::string result = composed(raw);
    if (partial) {
      returns_taken += std::ranges::count(raw, '\r');
    } else {
      ++line;
    }
    return result;
  }

  std::string name;
  std::string encoding;
  iconv_t converter;
  int descriptor = -1;

  std::string start;      ///< the first few bytes
  std::string undecoded;  ///< a character that a block has cut in two
  std::string text;
  std::size_t position = 0;  ///< of the next line in `text`
  std::size_t searched = 0;  ///< it does not end before here
  char separator = '\n';
  bool exhausted = false;
  std::string fault;

  Index line = 0;
  Index returns_taken = 0;  ///< in parts of running text; they were lines, if no LF ever comes
  bool line_had_end = false;
};

LineReader::LineReader(std::unique_ptr<Source> source) : source_(std::move(source)) {}
LineReader::LineReader(LineReader&&) noexcept = default;
LineReader& LineReader::operator=(LineReader&&) noexcept = default;
LineReader::~LineReader() = default;

LineReader::LineReader(const TextFile& file)
    : source_(std::make_unique<Source>(file.path.string(), file.encoding)) {
  source_->adopt(::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
}

LineReader LineReader::standard_input(const std::string& encoding) {
  auto source = std::make_unique<Source>("standard input", encoding);
  source->adopt(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
  return LineReader(std::move(source));
}

LineReader LineReader::of(std::string_view bytes, std::string name, const std::string& encoding) {
  auto source = std::make_unique<Source>(std::move(name), encoding);
  source->decode(bytes, true);
  return LineReader(std::move(source));
}

std::optional<std::string> LineReader::next() { return source_->take(false); }

std::optional<std::string> LineReader::next_with_end() {
  auto text = source_->take(true);
  if (!text) return text;
  std::ranges::replace(*text, '\r', '\n');
  if (source_->line_had_end) *text += '\n';
  return text;
}

std::string LineReader::rest() {
  std::string text;
  while (const auto more = next_with_end()) text += *more;
  return text;
}

bool LineReader::ready() {
  Source& in = *source_;
  while (in.needs_input(false) && in.has_input(0)) in.read_block();
  if (in.line_end(false) != nowhere) return true;
  return in.exhausted && in.fault.empty() && in.position < in.text.size();
}

const std::string& LineReader::name() const { return source_->name; }
Index LineReader::line() const { return source_->line; }

std::string_view take_character(std::string_view& text) {
  std::size_t size = 1;
  while (size < text.size() && continues_character(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(character.size());
  return character;
}

std::int32_t code_point(std::string_view character) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(bytes_of(character), std::ssize(character), &code);
  return code;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  bool in_word = false;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const bool continues = std::exchange(in_word, !is_space(character));
    if (!in_word) continue;
    if (!continues) words.push_back(character.substr(0, 0));
    words.back() = {words.back().data(), words.back().size() + character.size()};
  }
  return words;
}

bool is_blank(std::string_view text) {
  while (!text.empty()) {
    if (!is_space(take_character(text))) return false;
  }
  return true;
}

std::string describe_character(std::string_view character) {
  const std::int32_t code = code_point(character);
  const std::string number = "U+" + hexadecimal(code, 4);
  const bool control = utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
  return control ? number : text_of('\'', character, "' (", number, ')');
}

}  // namespace ferry::models
