// Sentence pairs from two aligned files, or from a table as people and spreadsheets save it.
#include <ferry/core/limits.h>
#include <ferry/models/batches.h>

namespace ferry::models {
namespace {

/// Whether a table is quoted or numbered is judged by this many rows at its top.
constexpr std::size_t telling_rows = 1000;

struct Row {
  Index line;
  std::vector<std::string> fields;
};

/// What a field stands for, if it is in quotation marks with those inside it doubled.
std::optional<std::string> unquoted(std::string_view field) {
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  field = field.substr(0, field.find_last_not_of(' ') + 1);
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return {};
  field = field.substr(1, field.size() - 2);
  std::string plain;
  for (std::size_t i = 0; i < field.size(); ++i) {
    plain += field[i];
    if (field[i] != '"') continue;
    if (field.substr(i, 2) != "\"\"") return {};
    ++i;
  }
  return plain;
}

/// Puts back together a quoted field that has a tab inside, where a row has too many fields.
void rejoin(std::vector<std::string>& fields, std::size_t columns) {
  for (std::size_t first = 0; first < 2 && fields.size() > columns; ++first) {
    if (!fields[first].starts_with('"') || unquoted(fields[first])) continue;
    std::string joined = fields[first];
    for (std::size_t last = first + 1; last <= first + fields.size() - columns; ++last) {
      joined += '\t' + fields[last];
      if (std::ranges::count(fields[last], '"') % 2 == 0) continue;  // it cannot close the field
      if (unquoted(joined)) {
        fields[first] = joined;
        fields.erase(fields.begin() + first + 1, fields.begin() + last + 1);
      }
      break;
    }
  }
}

/// Finds a quoted field with a line break, whose halves might each pass for a pair. Programs that
/// write those leave no other marks bare, so once a table has some, its marks are its sentences'.
class BrokenFields {
 public:
  /// Takes each row in turn, and gives the one before if a field of that ends in this.
  std::optional<Row> closed_by(const Row& row) {
    const auto& fields = row.fields;
    const auto bare = std::ranges::count_if(fields, has_bare_marks);
    const bool opens = is_left_open(fields.back());
    if (auto open = std::exchange(open_, std::nullopt)) {
      if (unquoted(open->fields.back() + fields[0]) && (bare <= 1 || opens)) return open;
      has_own_marks_ = true;
    } else if (bare == 1 && opens && !has_own_marks_) {
      open_ = row;
    } else if (bare > 0) {
      has_own_marks_ = true;
    }
    return {};
  }

 private:
  static bool has_bare_marks(const std::string& field) {
    return field.contains('"') && !unquoted(field);
  }
  static bool is_left_open(const std::string& field) { return unquoted(field + '"').has_value(); }

  std::optional<Row> open_;
  bool has_own_marks_ = false;
};

/// The next row that is not blank.
std::optional<Row> next_row(LineReader& reader) {
  while (const auto line = reader.next()) {
    limits::check(std::ranges::count(*line, '\t') + 1, limits::columns, reader.name(), ", line ",
                  reader.line(), ": the number of columns");
    Row row{reader.line(), {}};
    for (std::size_t at = 0; at <= line->size(); at += row.fields.back().size() + 1) {
      row.fields.push_back(line->substr(at, line->find('\t', at) - at));
    }
    const auto is_empty = [](const std::string& field) {
      return field == "\"\"" || is_blank(field);
    };
    if (!std::ranges::all_of(row.fields, is_empty)) return row;
  }
  return {};
}

/// Which fields the program that saved a table has put in quotation marks.
enum class Quoting : std::uint8_t { none, as_needed, all };

/// Whether a spreadsheet would quote this field.
bool needs_marks(std::string_view plain) { return plain.find_first_of("\"\t,") != plain.npos; }

Quoting quoting_of(const std::vector<Row>& rows) {
  bool all = true;
  bool as_needed = true;
  for (const Row& row : rows) {
    for (const std::string& field : row.fields | std::views::take(2)) {
      // Spreadsheets and R leave numbers bare, even where they quote all text.
      if (field.find_first_not_of("0123456789.,-") == std::string::npos) continue;
      const auto plain = unquoted(field);
      all = all && plain;
      as_needed = as_needed && plain.has_value() == needs_marks(plain.value_or(field));
    }
  }
  return all ? Quoting::all : as_needed ? Quoting::as_needed : Quoting::none;
}

/// Whether the marks around a field are the table's own, and not the sentence's.
bool is_quoted(std::string_view plain, Quoting quoting) {
  // No sentence has a tab, or doubled marks inside single ones.
  return quoting == Quoting::all || plain.contains('"') || plain.contains('\t') ||
         (quoting == Quoting::as_needed && needs_marks(plain));
}

/// The field in lower case, if it is a usual name for a column of sentences.
std::optional<std::string> column_title(const std::string& field) {
  static const auto titles = split_words(
      "source src target tgt trg input output question answer prompt response text sentence "
      "translation id english german deutsch french spanish italian portuguese dutch czech russian "
      "chinese japanese en de fr es it pt nl cs ru zh ja eng deu fra spa");
  std::string title = unquoted(field).value_or(field);
  for (char& c : title) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == '_') c = ' ';
  }
  const auto words = split_words(title);
  const bool short_enough =
      words.size() == 1 || (words.size() == 2 && (words[1] == "text" || words[1] == "sentence"));
  if (!short_enough || !std::ranges::contains(titles, words[0])) return {};
  return title;
}

bool is_number(std::string_view field) {
  return !field.empty() && field.find_first_not_of("0123456789\"") == field.npos;
}

/// How many columns a fair share of the rows have: a fifth of them or more.
std::size_t usual_columns(const std::vector<Row>& rows) {
  std::vector<std::size_t> counts;
  counts.reserve(rows.size());
  for (const Row& row : rows) counts.push_back(row.fields.size());
  std::ranges::sort(counts);
  return counts.empty() ? 2 : std::max<std::size_t>(2, counts[counts.size() * 4 / 5]);
}

class TableReader {
 public:
  explicit TableReader(const TextFile& file) : reader_(file), pairs_{reader_.name()} {}

  Pairs read() && {
    std::vector<Row> top;
    while (top.size() < telling_rows) {
      auto row = next_row(reader_);
      if (!row) break;
      top.push_back(std::move(*row));
    }
    for (const Row& row : top) columns_ = std::clamp<std::size_t>(row.fields.size(), 2, columns_);
    for (Row& row : top) find_fields(row);
    usual_columns_ = usual_columns(top);
    quoting_ = quoting_of(top);
    if (top.size() == 1 && top[0].fields.size() > 2 &&
        std::ranges::any_of(top[0].fields | std::views::drop(1),
                            [](const std::string& field) { return field.contains('\r'); })) {
      refuse(top[0], "its rows end in CR, but the file also has an LF; use one kind of line end");
    }
    const auto is_numbered = [](const Row& row) {
      return row.fields.size() > 2 && is_number(row.fields[0]) && !is_number(row.fields[1]) &&
             !is_blank(row.fields[2]);
    };
    if (!top.empty() && std::ranges::all_of(top, is_numbered)) {
      refuse(top.front(), "the first column holds numbers; the sentences must be the first two");
    }
    for (Row& row : top) add(std::move(row));
    while (auto row = next_row(reader_)) {
      find_fields(*row);
      add(std::move(*row));
    }
    return std::move(pairs_);
  }

 private:
  [[noreturn]] void refuse(const Row& row, std::string_view cause) const {
    fail(pairs_.name, ", line ", row.line, ": ", cause);
  }

  void find_fields(Row& row) {
    rejoin(row.fields, columns_);
    if (const auto broken = broken_.closed_by(row)) {
      refuse(*broken, "a quoted field goes on in the next line; remove the line break inside it");
    }
  }

  void add(Row row) {
    auto& fields = row.fields;
    const bool first = pairs_.size() == 0;
    if (fields.size() == 1) {
      refuse(row, text_of("there is no tab between a source and a target",
                          fields[0].contains(',') || fields[0].contains(';')
                              ? "; commas and semicolons do not separate them"
                              : "",
                          first ? "; if this is a title row, remove it" : ""));
    }
    for (std::string& field : fields) {
      if (auto plain = unquoted(field); plain && is_quoted(*plain, quoting_)) field = *plain;
    }
    if (is_blank(fields[0]) || is_blank(fields[1])) {
      if (!std::ranges::all_of(fields | std::views::drop(2), is_blank)) {
        refuse(row, "one of the first two columns is empty, and a later one is not");
      }
      if (first) refuse(row, "it has only one sentence; if this is a title row, remove it");
    }
    if (!std::ranges::all_of(fields | std::views::drop(usual_columns_), is_blank)) {
      refuse(row,
             text_of("it has ", fields.size(), " columns where most rows have ", usual_columns_,
                     ", so a sentence may have a tab inside; remove the tab or the column"));
    }
    if (first) {
      const auto left = column_title(fields[0]);
      const auto right = column_title(fields[1]);
      if (left && right && left != right) {
        refuse(row, "this is a title row, not a pair of sentences; remove it");
      }
    }
    pairs_.add(fields[0], fields[1], row.line);
    check_lengths(pairs_, pairs_.size() - 1);
  }

  LineReader reader_;
  Pairs pairs_;
  BrokenFields broken_;
  std::size_t columns_ = SIZE_MAX;  // the fewest
  std::size_t usual_columns_ = 2;
  Quoting quoting_ = Quoting::none;
};

}  // namespace

Pairs read_pairs(const TextFile& table) { return TableReader(table).read(); }

Pairs read_pairs(const TextFile& source, const TextFile& target) {
  LineReader left(source);
  LineReader right(target);
  Pairs pairs{text_of(left.name(), " and ", right.name())};
  for (Index line = 1;; ++line) {
    const auto a = left.next();
    const auto b = right.next();
    if (!a && !b) return pairs;
    // Blank lines count only once a sentence follows them.
    if (is_blank(a.value_or("")) && is_blank(b.value_or(""))) continue;
    if (!a || !b) {
      LineReader& longer = a ? left : right;
      while (longer.next()) continue;
      fail(longer.name(), ", line ", line, ": this sentence has no partner, for ", left.name(),
           " has ", left.line(), " lines and ", right.name(), " has ", right.line());
    }
    while (pairs.size() < line - 1) pairs.add("", "");
    pairs.add(*a, *b);
    check_lengths(pairs, pairs.size() - 1);
  }
}

}  // namespace ferry::models
