// Files as people save them, vocabularies and batches.
#include <ferry/core/files.h>
#include <ferry/models/batches.h>
#include <unistd.h>

#include "support.h"

namespace ferry::test {
namespace {

using namespace models;
using namespace std::string_literals;

std::string running_text(std::string_view bytes, const std::string& encoding = "UTF-8") {
  const TemporaryFolder folder;
  write_file(folder / "f.txt", bytes);
  const Text text(TextFile{folder / "f.txt", encoding});
  std::string spelled;
  for (const Id id : text.ids) spelled += text.characters[id];
  return spelled;
}

/// As "a+b|c;" for the pair of "a b" and "c".
std::string shown(const Pairs& pairs) {
  std::string text;
  const auto add = [&](const std::vector<std::string_view>& words, char end) {
    for (std::size_t i = 0; i < words.size(); ++i) text.append(i > 0 ? "+" : "").append(words[i]);
    text += end;
  };
  for (Index i = 0; i < pairs.size(); ++i) {
    add(pairs.source.spell(i), '|');
    add(pairs.target.spell(i), ';');
  }
  return text;
}

std::string table(std::string_view bytes) {
  const TemporaryFolder folder;
  write_file(folder / "f.tsv", bytes);
  return shown(read_pairs({folder / "f.tsv"}));
}

std::string aligned(std::string_view source, std::string_view target) {
  const TemporaryFolder folder;
  write_file(folder / "f.de", source);
  write_file(folder / "f.en", target);
  return shown(read_pairs({folder / "f.de"}, {folder / "f.en"}));
}

TEST_CASE("text reads as the clean file, however it was saved") {
  const std::string clean = "grün\n\n中 😀\n";
  for (const char* saved :
       {"grün\n\n中 😀\n", "grün\r\n\r\n中 😀\r\n", "grün\r\n\n中 😀\r\n", "grün\r\r中 😀\r",
        "grün\r\r\n\r\r\n中 😀\r\r\n", "\uFEFFgrün\n\n中 😀\n", "\uFEFFgrün\n\n\uFEFF中 😀\n",
        "gru\u0308n\n\n中 😀\n"}) {
    CHECK(running_text(saved) == clean);
  }
  CHECK(running_text("a\nb") == "a\nb");
  CHECK(running_text("a\rb") == "a\nb");
  CHECK(running_text("a \u00A0b ") == "a \u00A0b ");
  CHECK(running_text("").empty());
  CHECK(running_text("\uFEFF").empty());
  CHECK(running_text("\uFEFFa\uFEFFb\r\uFEFF\n") == "ab\n");
}

TEST_CASE("characters and line ends may straddle the blocks that are read") {
  std::string saved;
  std::string clean;
  for (int i = 0; i < 60'000; ++i) {
    saved += "😀a\r\n";
    clean += "😀a\n";
  }
  CHECK((running_text(saved) == clean));
  std::erase(saved, '\n');
  CHECK((running_text(saved) == clean));
}

TEST_CASE("other encodings are refused with the cause, or read by name") {
  const std::string utf16 = "\xFF\xFE\xFC\0\r\0\n\0a\0"s;
  CHECK_FAILS(running_text(utf16), "f.txt, line 1", "UTF-16", "--encoding");
  CHECK_FAILS(running_text("a\0b\0\n\0"s), "f.txt, line 1", "UTF-16");
  CHECK_FAILS(running_text("a\nb\ngr\xFCn\n"), "f.txt, line 3", "0xFC", "Latin-1", "--encoding");
  CHECK_FAILS(running_text("a\rb\rgr\xFCn\r"), "f.txt, line 3");
  CHECK_FAILS(running_text("\x1F\x8B\x08\0\0"s), "f.txt, line 1", "gzip");
  CHECK_FAILS(running_text("BZh91AY&SY\xFF"), "line 1", "bzip2");
  CHECK_FAILS(running_text("\xFD\x37zXZ\0"s), "line 1", "xz");
  CHECK_FAILS(running_text("\x28\xB5\x2F\xFD"), "line 1", "zstd");
  CHECK_FAILS(running_text("\xFF\xFE\0\0a\0\0\0"s), "line 1", "--encoding UTF-32");
  CHECK_FAILS(running_text(utf16 + 'b', "UTF-16"), "line 2", "not valid UTF-16");
  CHECK_FAILS(aligned("a\nb\n", "x\n\xFC\n"), "f.en, line 2", "0xFC");
  CHECK_FAILS(table("a\tx\nb\t\xFC\n"), "f.tsv, line 2", "0xFC");
  CHECK_FAILS(running_text("a\n\xE4\xB8"), "f.txt, line 2", "not valid UTF-8");
  CHECK_FAILS(running_text("\xED\xA0\x80"), "f.txt, line 1");
  CHECK_FAILS(running_text("a", "no-such-code"), "no-such-code");
  CHECK_FAILS(Text(TextFile{"no/such/file"}), "no/such/file", "No such file");
  CHECK_FAILS(Text(TextFile{"."}), "directory");
  CHECK(running_text(utf16, "UTF-16") == "ü\na");
  CHECK(running_text("gr\xFCn", "latin1") == "grün");
  CHECK(running_text(std::string(100, '\x80'), "WINDOWS-1252").size() == 300);
}

TEST_CASE("a line on a pipe is read without waiting for more") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  LineReader reader(TextFile{text_of("/dev/fd/", ends[0])});
  const auto send = [&](std::string_view bytes) {
    REQUIRE(::write(ends[1], bytes.data(), bytes.size()) == std::ssize(bytes));
  };
  CHECK_FALSE(reader.ready());
  send("one\ntw");
  CHECK(reader.next() == "one");
  CHECK_FALSE(reader.ready());
  send("o\n\xFF\n");
  CHECK(reader.ready());
  CHECK(reader.next() == "two");
  CHECK_FALSE(reader.ready());
  CHECK_FAILS(reader.next(), "line 3");
  for (const int end : ends) ::close(end);
}

TEST_CASE("pairs stay aligned, whatever the spaces and line ends") {
  const std::string clean = "a+b|x;c|y+z;";
  CHECK(aligned("a b\nc\n", "x\ny z\n") == clean);
  CHECK(aligned("a b\r\nc", "x\ry z\r") == clean);
  CHECK(aligned(" a  b \nc\t\n", "x\u00A0\ny\u202F\u3000z\n") == clean);
  CHECK(aligned("a\rb\nc\n", "x\ny\u2028z\n") == clean);
  CHECK(aligned("a b\nc\n\n \n", "x\ny z") == clean);
  CHECK(aligned("\uFEFFu\u0308\r\nc\n", "\uFEFFx\ny") == "ü|x;c|y;");
  CHECK(aligned("a\n\n\nb\n", "x\n\ny\n\n") == "a|x;|;|y;b|;");
  CHECK_FAILS(aligned("a\nb\nc\nd\n", "x\ny\n"), "f.de, line 3", "has 4 lines", "f.en has 2");
  CHECK_FAILS(aligned("a\n", "x\n\ny\n"), "f.en, line 3");
}

TEST_CASE("tables read as the clean file") {
  const std::string clean = "a,+b|x;c|y+z;";
  for (const char* saved :
       {"a, b\tx\nc\ty z\n", "\n\t\na, b\tx\n\n \t \t\nc\ty z\n\n", "a, b\tx\t\nc\ty z\t\n",
        "a, b\tx\tCC-BY 2.0 #1 (\"CK\")\nc\ty z\tCC-BY 2.0\n", "\"a, b\"\tx\nc\ty z\n",
        "a, b\tx\rc\ty z\r", "a,\rb \tx\nc\t y\u00A0 z",
        "\uFEFFa, b\r\t\uFEFFx\r\nc\r\ty z\r\n",  // by `paste`, from two files of Windows
        "\uFEFF\"a, b\"\t\"x\"\r\n\"\"\t\"\"\r\n\"c\"\t\"y z\""}) {
    CHECK(table(saved) == clean);
  }
}

TEST_CASE("sentences from memory are read as a file's are") {
  Pairs pairs;
  pairs.add("\uFEFF la\u0308uft l\u00E4uft", "runs");
  CHECK((pairs.source.spell(0) == std::vector<std::string_view>{"l\u00E4uft", "l\u00E4uft"}));
  CHECK_FAILS(pairs.add("gut", "so l\xE4uft"), "sentence 2", "0xE4");
  pairs.add("ja", "yes");
  CHECK(pairs.size() == 2);
  CHECK((pairs.source.spell(1) == std::vector<std::string_view>{"ja"}));
  CHECK((pairs.target.spell(1) == std::vector<std::string_view>{"yes"}));
}

TEST_CASE("what NFC keeps apart is not composed") {
  for (const std::string text : {"\u091C\u093C", "\U0001D158\U0001D165", "\u2ADD\u0338"}) {
    CHECK(LineReader::of(text, "text").rest() == text);
  }
}

TEST_CASE("a stray tab or line end never shifts or swallows a table's sentences") {
  const std::string rows = "a\tv\nb\tw\nc\tx\nd\ty\ne\tz\n";
  CHECK_FAILS(table(rows + "one\ttwo\tu\n"), "f.tsv, line 6", "3 columns", "tab inside");
  CHECK_FAILS(table(rows + "f\tu\rg\tt\r"), "f.tsv, line 6", "3 columns");
  CHECK_FAILS(table("a\tx\rb\ty\rc\tz\n"), "f.tsv, line 1", "CR");
  CHECK(table(rows + "f\tu\t\n") == table(rows + "f\tu\n"));
  CHECK(table("a\tx\nb\ty\tcredit\nc\tz\n") == "a|x;b|y;c|z;");
}

TEST_CASE("a cell with a line break is never read as two pairs") {
  for (const std::string end : {"\n", "\tcredit\n"}) {
    for (const std::string broken : {"\"c\nd\"\tx", "c\t\"x\ny\"", "c\t \"x \"\"\ny\"",
                                     "\"c\nd\"\t\"x\ny\"", "c\t\"\nx\"", "c\t\"x\n\""}) {
      INFO(broken, end);
      const std::string row = broken + end;
      CHECK_FAILS(table(text_of("a\tv", end, row)), "f.tsv, line 2", "line break");
      CHECK_FAILS(table(row + row), "f.tsv, line 1", "line break");
    }
  }
}

TEST_CASE("a quotation may go on in the next sentence, or never end") {
  CHECK(table("\"a\t\"v\nb\"\tw\"\n") == "\"a|\"v;b\"|w\";");
  CHECK(table("a\t\"v\nb\tw\"\n") == "a|\"v;b|w\";");
  CHECK(table("a\tv\tcredit\nb\t\"w\nc\tx\tcredit\n") == "a|v;b|\"w;c|x;");
  CHECK(table("a\t5\"\nb\t\"w\nc\"\tx\n") == "a|5\";b|\"w;c\"|x;");
}

TEST_CASE("a tab in a quoted field is a space") {
  CHECK(table("\"a\tb\"\t\"x\t\ty\"\nc\tz\n") == "a+b|x+y;c|z;");
  CHECK(table("\"a\tb\"\tcredit\nc\tz\tcredit\n") == "\"a|b\";c|z;");
}

TEST_CASE("a tab or a bare number does not hide that a table is quoted") {
  CHECK(table("\"a\tb\"\t\"x\"\n\"c\"\t\"z\"\n") == "a+b|x;c|z;");
  CHECK(table("\"a\tb\"\tx\n\"c, d\"\tz\n") == "a+b|x;c,+d|z;");
  CHECK(table("\"a\"\t\"x\"\n1984\t-1.5\n") == "a|x;1984|-1.5;");
}

TEST_CASE("far down a table, marks are removed only where its top would have them") {
  const auto last_after = [](std::string_view row) {
    std::string rows;
    for (int i = 0; i < 1000; ++i) rows += row;
    return table(rows + "\"Hi.\"\t\"Ja, du.\"\n").substr(table(rows).size());
  };
  CHECK(last_after("\"a\"\t\"x\"\n") == "Hi.|Ja,+du.;");
  CHECK(last_after("a\t\"x,\"\n") == "\"Hi.\"|Ja,+du.;");
  CHECK(last_after("a\tx,\n") == "\"Hi.\"|\"Ja,+du.\";");
}

TEST_CASE("a sentence keeps its own quotation marks") {
  CHECK(table("\"Hi\" he said\t\"Hallo\nb\tc\n") == "\"Hi\"+he+said|\"Hallo;b|c;");
  CHECK(table("\"Hi.\"\t\"Hallo.\"\nb\tc\n") == "\"Hi.\"|\"Hallo.\";b|c;");
  CHECK(table("\"A\" \"B\"\t\"C\" \"D\"\n") == "\"A\"+\"B\"|\"C\"+\"D\";");
  CHECK(table("\"\"\"Hi\"\" he said\"\tx\n") == "\"Hi\"+he+said|x;");
}

TEST_CASE("a table that is something else is refused with the line and the cause") {
  CHECK_FAILS(table("a,x\nb,y\n"), "f.tsv, line 1", "no tab", "commas");
  CHECK_FAILS(table("a\tx\n\nb y\n"), "f.tsv, line 3", "no tab");
  CHECK_FAILS(table("a\tx\nb\t\ty\n"), "f.tsv, line 2", "empty");
  CHECK_FAILS(table("1276\tLet us try.\t77\tLass uns.\n"), "f.tsv, line 1", "numbers");
  for (const std::string title : {"My corpus", "My corpus\t", "source\ttarget", "English\tGerman",
                                  "\"de\"\ten", "source_text\ttarget_text\tcredit"}) {
    CHECK_FAILS(table(title + "\n\"a,\"\tx\n"), "f.tsv, line 1", "title row");
  }
  CHECK(table("text\tText\n12\t21\n") == "text|Text;12|21;");
}

TEST_CASE("words are ranked by count and then by spelling, and text cannot spell a mark") {
  Sentences sentences;
  sentences.add("b ä once c </s> c");
  sentences.add("ä c b </s>");
  CHECK(sentences.frequent_words(2) == std::vector<std::string>{"c", "</s>", "b", "ä"});
  const Vocabulary words = sentences.vocabulary(2);
  CHECK(words.size() == 7);
  CHECK(words.word_id("b") == 5);
  for (const char* word : {"once", "</s>", "<pad>"}) CHECK(words.word_id(word) == unknown_id);
  CHECK(words.word_ids(split_words("ä new c")) == Ids{6, unknown_id, 4});
}

TEST_CASE("a vocabulary without marks has no unknown word, and none has ids past its ends") {
  const Vocabulary tags({"noun", "verb"});
  for (const char* word : {"noun", "other"}) CHECK_FAILS(tags.word_id(word), "marks()");
  CHECK_FAILS(tags[2], "no id 2", "2 symbols");
  CHECK_FAILS(tags[-100], "no id -100");
}

TEST_CASE("a vocabulary comes back from a file's metadata") {
  const Vocabulary symbols({"\n", "", "\"", "ä", "a b", std::string(1, '\0'), "ä"});
  const TemporaryFolder folder;
  save(folder / "model", nn::Linear(1, 1), {{"words", symbols.to_json()}});
  const auto back = Vocabulary::from_json(read_safetensors(folder / "model").metadata.at("words"));
  CHECK(back.symbols() == symbols.symbols());
  CHECK(back.find("ä") == 6);
  CHECK(Vocabulary::from_json(Vocabulary().to_json()).size() == 0);
  CHECK_FAILS(Vocabulary({"\xff"}).to_json(), "UTF-8");
  for (const char* text : {"", "[\"a\"", "[1]", "{}", "\"a\""}) {
    CHECK_FAILS(Vocabulary::from_json(text), "list of strings");
  }
}

TEST_CASE("batches hold each pair once, within the limits, and vary only in their contents") {
  Generator generator{1};
  Pairs pairs;
  const auto sentence = [&] {
    std::string words;
    for (auto count = generator() % 12; count > 0; --count) words += "w ";
    return words;
  };
  while (pairs.size() < 300) pairs.add(sentence(), sentence());
  const PairEncoder encoder(pairs, Vocabulary::marks(), Vocabulary::marks());
  for (const BatchLimits limits : {BatchLimits{7, 0}, {0, 40}, {5, 30}, {0, 3}}) {
    const Groups groups = group_by_length(pairs, limits, &generator);
    CHECK(groups != group_by_length(pairs, limits, &generator));
    CHECK(groups.size() == group_by_length(pairs, limits).size());
    std::vector<Index> rows;
    for (const auto& group : groups) {
      const PairBatch batch = encoder.batch(group);
      const Index tokens = std::max(batch.source.ids.count(), batch.inputs.ids.count());
      CHECK((limits.sentences == 0 || std::ssize(group) <= limits.sentences));
      CHECK((limits.tokens == 0 || tokens <= limits.tokens || group.size() == 1));
      rows.insert(rows.end(), group.begin(), group.end());
    }
    std::ranges::sort(rows);
    CHECK(rows == positions(300));
  }
}

}  // namespace
}  // namespace ferry::test
