// Input at and past the limits, and what a host program can rely on.
#include <ferry/core/files.h>
#include <ferry/core/limits.h>
#include <ferry/models/evaluate.h>
#include <ferry/models/outline.h>
#include <ferry/models/recipe.h>
#include <ferry/models/sample.h>

#include <cfenv>
#include <csignal>

#include "support.h"

namespace ferry::test {
namespace {

using namespace models;
using namespace std::string_literals;

std::string times(Index count, std::string_view piece) {
  std::string text;
  for (Index i = 0; i < count; ++i) text += piece;
  return text;
}

/// Unlike bytes in memory, a file is read block by block.
struct Saved {
  TextFile operator()(std::string_view bytes) const {
    write_file(folder / "f.txt", bytes);
    return {folder / "f.txt"};
  }

  TemporaryFolder folder;
};

Pairs few_pairs() {
  Pairs pairs{"few.tsv"};
  for (int i = 0; i < 4; ++i) pairs.add("a b", "c d");
  return pairs;
}

Recipe tiny() {
  return {.preset = "reference", .embed = 2, .hidden = 2, .batch = 2, .steps = 2, .seq_len = 4};
}

TEST_CASE("a line may be as long as the limit, and no longer") {
  const Saved saved;
  const std::string longest(limits::line_bytes, 'a');
  for (const char* end : {"\nb\n", "b\n", "b"}) {
    LineReader reader(saved(text_of("first\n", longest, '\n', longest, 'b', end)));
    CHECK(reader.next() == "first");
    CHECK((reader.next() == longest));
    CHECK_FAILS(reader.next(), "f.txt, line 3", "limit of 1048576 bytes");
  }
  CHECK_FAILS(LineReader::of(longest + "a\n", "bytes").next(), "line 1", "limit");
}

TEST_CASE("lines that end in CR are no single line, however many they are") {
  const Saved saved;
  const std::string lines = times(1200, std::string(999, 'a') + '\r');
  const auto count = [&](const std::string& bytes) {
    LineReader reader(saved(bytes));
    while (reader.next()) continue;
    return reader.line();
  };
  CHECK(count(lines) == 1200);
  CHECK_FAILS(count(lines + "b\nc\n"), "line 1201", "one kind of line end");
  CHECK_FAILS(LineReader(saved(lines + "\xFF")).rest(), "line 1201", "0xFF");
}

TEST_CASE("running text needs no line ends, and is composed across the parts that it is read in") {
  const Saved saved;
  // Decomposed Hangul and accents, and line ends that are only whole with what follows them.
  const std::string raw = "\u1112\u1161\u11ABe\u0323\u0302\r\r中";
  const Index count = limits::line_bytes / std::ssize(raw) * 11 / 10;
  const std::string text = times(count, raw);
  const std::string clean = times(count, "한ệ\n\n中");
  for (const std::string start : {"", "xx", "xxxxx", "xxxxxxxxx", "x\n"}) {
    CHECK((LineReader(saved(start + text)).rest() == start + clean));
  }
  CHECK((LineReader(saved(text + "\r\n")).rest() == clean + '\n'));
  CHECK(Text(saved(std::string(2 * limits::line_bytes, 'a'))).size() == 2 * limits::line_bytes);
}

TEST_CASE("endless combining marks and columns are refused") {
  const auto marked = [](Index count) {
    return LineReader::of("\nx" + times(count, "\u0301"), "f").rest();
  };
  CHECK(marked(limits::marks_in_a_row).size() == 2 + 2 * limits::marks_in_a_row);
  CHECK_FAILS(marked(limits::marks_in_a_row + 1), "f, line 2", "combining marks", "256");

  const Saved saved;
  const std::string widest = "a\tb" + times(limits::columns - 2, "\t");
  CHECK(read_pairs(saved(widest)).size() == 1);
  CHECK_FAILS(read_pairs(saved(widest + '\t')), "line 1", "columns is 4097", "4096");
}

TEST_CASE("a sentence that is too long to search is refused after the lines before it") {
  const Job job = prepare(tiny(), few_pairs());
  const Seq2Seq& model = std::get<Seq2Seq>(job.task->model).eval();
  Index answered = 0;
  const auto run = [&](Index tokens, BeamOptions search) {
    search.length_factor = 0;
    LineReader input = LineReader::of("a\n\n" + times(tokens, "a ") + "\nb\n", "input");
    answered = 0;
    translate(model, input, {search}, [&](const Translation&) { ++answered; });
    return answered;
  };
  CHECK(run(limits::sentence_tokens, {.beam = 1}) == 4);
  CHECK_FAILS(run(limits::sentence_tokens + 1, {}), "input, line 3", "20001", "20000");
  CHECK(answered == 2);
  CHECK_FAILS(run(10'001, {.beam = 100}), "line 3", "the beam times");
  CHECK_FAILS(run(2001, {.attention = true}), "line 3", "attention", "2001");
  CHECK_FAILS(run(2000, {.beam = 26, .attention = true}), "line 3", "attention", "the beam times");
  CHECK_FAILS(run(1, {.beam = limits::beam + 1}), "beam", "10001");
}

TEST_CASE("a pair that is too long is refused before the first step, and by eval") {
  const auto with = [](const std::string& source, const std::string& target) {
    Pairs pairs = few_pairs();
    pairs.add(source, target);
    return pairs;
  };
  const Pairs wide = with(times(2001, "a "), times(2000, "c "));
  CHECK_FAILS(prepare(tiny(), wide, few_pairs()), "few.tsv, line 5", "2001 and 2000", "4000000");
  CHECK_FAILS(prepare(tiny(), few_pairs(), wide), "few.tsv, line 5");
  const Job job = prepare(tiny(), few_pairs());
  CHECK_FAILS(evaluate(std::get<Seq2Seq>(job.task->model).eval(), with("a", times(20'001, "c "))),
              "few.tsv, line 5", "20001");
}

TEST_CASE("with subwords, a pair is measured in characters, which need none to be learned") {
  const auto with = [](Index source_characters, Index target_characters) {
    Pairs pairs = few_pairs();
    pairs.add(times(source_characters, "é"), times(target_characters, "c"));
    return pairs;
  };
  Recipe recipe = tiny();
  recipe.subwords = limits::subwords + 1;  // so that learning them would fail first
  CHECK_FAILS(prepare(recipe, with(20'000, 1), few_pairs()), "line 5", "characters", "is 20001");
  CHECK_FAILS(prepare(recipe, few_pairs(), with(1, 20'000)), "line 5", "characters", "is 20001");
  CHECK_FAILS(prepare(recipe, with(10'000, 9999), few_pairs()), "10001 and 10000 characters");
  CHECK_NOTHROW(prepare(tiny(), with(320'000, 1), few_pairs()));
  Recipe searching = recipe;
  searching.valid_bleu = true;
  searching.valid_beam = 1000;
  CHECK_FAILS(prepare(searching, few_pairs(), with(1000, 1)), "line 5", "beam", "1001000");
  Recipe huge = recipe;
  huge.hidden = limits::width;
  CHECK_FAILS(prepare(huge, few_pairs(), few_pairs()), "parameters", "GB");

  recipe.subwords = 1;  // so that each character is a token
  const Job job = prepare(recipe, with(19'999, 1), with(19'999, 1));
  CHECK_FAILS(evaluate(std::get<Seq2Seq>(job.task->model).eval(), with(1, 20'000)), "characters");
}

TEST_CASE("subwords are learned from the start of a long sentence, and spell all of it") {
  for (const std::string_view word : {"abcd", "üü "}) {
    const auto ending_in = [word](std::string_view end) {
      Pairs pairs = few_pairs();
      pairs.add(times(4096, word) + times(100, end), "c");
      return pairs;
    };
    CHECK(Subwords::learn(ending_in("xy"), 30).serialized() ==
          Subwords::learn(ending_in("é "), 30).serialized());
    Recipe recipe = tiny();
    recipe.subwords = 30;
    const Job job = prepare(recipe, ending_in("é "), few_pairs());
    CHECK(std::get<Seq2Seq>(job.task->model).source_vocabulary.find("é"));
  }
}

TEST_CASE("a pair that is too long is refused before the rest of its file is read") {
  const Saved saved;
  const std::string rows = times(1000, "a\tb\n") + times(20'001, "a ") + "\tb\n\xFF";
  CHECK_FAILS(read_pairs(saved(rows)), "line 1001", "tokens is 20001");
  CHECK_FAILS(read_pairs(saved(rows), saved(rows)), "line 1001", "tokens is 20002");
}

TEST_CASE("a search that memory cannot hold is refused before it starts") {
  Vocabulary words = Vocabulary::marks();
  while (words.size() < limits::beam) words.add(std::to_string(words.size()));
  Seq2Seq model({.embed = 2, .hidden = 2}, Vocabulary::marks(), words);
  const std::vector<Ids> sources(100'000);
  CHECK(fails<OutOfMemory>([&] { beam_search(model.eval(), sources, {.beam = limits::beam}); },
                           {"beam of 10000", "GB"}));
}

TEST_CASE("a model or a batch that is too large is refused before it is built") {
  const auto text = [] { return Text(LineReader::of(times(100'000, "abcdefghij"), "text")); };
  const Text corpus = text();
  const auto with = [&](std::optional<Index> Recipe::* size, Index value) {
    Recipe recipe = tiny();
    recipe.*size = value;
    return recipe;
  };
  CHECK_FAILS(prepare(with(&Recipe::layers, 1001), corpus), "layers is 1001", "1000");
  CHECK_FAILS(prepare(with(&Recipe::embed, INT64_MAX), corpus), "embed", "limit");
  CHECK_FAILS(prepare(with(&Recipe::hidden, INT64_MAX), few_pairs()), "hidden", "limit");
  CHECK_FAILS(prepare(with(&Recipe::batch, INT64_MAX), corpus), "batch", "limit");
  CHECK_FAILS(prepare(with(&Recipe::batch, INT64_MAX), few_pairs()), "batch", "limit");
  CHECK_FAILS(prepare(with(&Recipe::seq_len, INT64_MAX), corpus), "seq-len", "limit");
  CHECK_FAILS(prepare(with(&Recipe::subwords, INT64_MAX), few_pairs()), "subwords", "limit");
  CHECK(fails<OutOfMemory>([&] { prepare(with(&Recipe::hidden, limits::width), corpus); },
                           {"12000034000030 parameters", "GB"}));
  CHECK(fails<OutOfMemory>([&] { prepare(with(&Recipe::hidden, limits::width), few_pairs()); },
                           {"parameters", "GB"}));
}

TEST_CASE("a batch's padding counts towards its memory") {
  Pairs pairs = few_pairs();
  pairs.add(times(20'000, "a "), "c");
  for (int i = 0; i < 99; ++i) pairs.add("a", times(20'000, "c "));
  Recipe recipe = tiny();
  recipe.attention = nn::Score::additive;
  recipe.input_feeding = false;
  recipe.hidden = 64;
  recipe.batch = 200;
  recipe.max_tokens = 10'000'000;
  CHECK(fails<OutOfMemory>([&] { prepare(recipe, pairs, few_pairs()); },
                           {"a batch of 104", "20000 and 1 tokens", "few.tsv, line 5", "GB"}));
}

TEST_CASE("parameters are counted as the built model has them") {
  const Vocabulary words({"<pad>", "<unk>", "<s>", "</s>", "a"});
  for (const PairPreset& preset : pair_presets()) {
    Seq2SeqConfig config = preset.model;
    config.embed = 3;
    config.hidden = 6;
    CHECK(count_parameters(config, words, words) ==
          Seq2Seq(config, words, words).parameter_count());
  }
  const CharConfig config{.cell = Cell::gru, .embed = 3, .hidden = 5};
  CHECK(count_parameters(config, words) == CharRnn(config, words).parameter_count());
}

TEST_CASE("subwords that are damaged, or more than merges, are refused") {
  const std::string good = Subwords::learn(few_pairs(), 10).serialized();
  CHECK(Subwords(good).size() == 10);
  // A later field of a protobuf message overrides an earlier one.
  const std::string wild_table = "\x1a\x0b\x12\x09\x04\0\0\0\xff\xff\xff\x7f\0"s;
  const std::string unigram = "\x12\x02\x18\x01";
  const std::string user_symbol = "\x0a\x05\x0a\x01\0\x18\x04"s;
  for (const std::string& damage : {wild_table, unigram, user_symbol, "\x22\0"s, "\x0a\x7f"s}) {
    CHECK_FAILS(Subwords(good + damage), "subwords are damaged");
  }
  CHECK_FAILS(Subwords(std::string_view()), "subwords are damaged");

  Index refused = 0;
  for (std::size_t at = 0; at < good.size(); ++at) {
    for (const int bit : {1, 8, 128}) {
      std::string bytes = good;
      bytes[at] = static_cast<char>(bytes[at] ^ bit);
      refused += fails([&] { Subwords(bytes).split("abc", Vocabulary::marks()); }, {}) ? 1 : 0;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("memory levels off over 100,000 sampled characters" * doctest::test_suite("long")) {
  const CharRnn model({.layers = 1, .embed = 2, .hidden = 2}, Vocabulary({"a", "b"}));
  Generator generator{1};
  Index written = 0;
  Index early = 0;
  Index late = 0;
  sample_text(model, {.length = 100'000}, generator, [&](std::string_view text) {
    written += std::ssize(text);
    (written < 20'000 ? early : late) = resident_bytes();
  });
  CHECK(written == 100'000);
  CHECK(late - early < 4 << 20);
}

TEST_CASE("memory levels off over 5,000 ragged batches through a recurrent layer") {
  const nn::LSTM lstm(3, 3);
  Generator generator{1};
  const auto resident_after = [&](int batches) {
    for (int i = 0; i < batches; ++i) {
      std::vector<Index> lengths(1 + generator() % 8);
      for (Index& length : lengths) length = static_cast<Index>(1 + generator() % 8);
      sum(lstm(ones({8, std::ssize(lengths), 3}), lengths).output).backward();
    }
    return resident_bytes();
  };
  const Index warm = resident_after(1000);
  CHECK(resident_after(4000) - warm < 4 << 20);
}

TEST_CASE(
    "training, translating and failing leave the host's signals and floating-point mode alone") {
  const auto host_state = [] {
    std::vector<std::uintptr_t> state;
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      state.push_back(reinterpret_cast<std::uintptr_t>(action.sa_handler));
      state.push_back(sigismember(&blocked, signal));
    }
    volatile float denormal = std::numeric_limits<float>::min();
    denormal = denormal / 4;
    state.push_back(denormal > 0 ? 1 : 0);
    state.push_back(std::fegetround());
    return state;
  };
  const auto before = host_state();
  const TemporaryFolder folder;
  Recipe recipe = tiny();
  recipe.subwords = 10;
  const Job job = prepare(recipe, few_pairs());
  train(*job.task, job.options, {folder.path()});
  CHECK(translate(load_seq2seq(folder.path()), few_pairs().source).size() == 4);
  CHECK_FAILS(matmul(ones({2, 3}), ones({2, 3})), "[2, 3]");
  CHECK_FAILS(load_model(folder / "missing"), "missing");
  CHECK_FAILS(zeros({Index{1} << 40, Index{1} << 40}), "too many elements");
  CHECK_FAILS(zeros({Index{1} << 52}), "out of memory");
  CHECK(host_state() == before);
}

}  // namespace
}  // namespace ferry::test
