// Learning subwords, and models that read and write them.
#include <ferry/core/files.h>
#include <ferry/core/limits.h>
#include <ferry/models/evaluate.h>
#include <ferry/models/merges.h>
#include <sentencepiece_processor.h>

#include <random>

#include "recipes.h"

namespace ferry::test {
namespace {

Vocabulary vocabulary_for(const Subwords& subwords, const Sentences& side, Index min_count) {
  Vocabulary vocabulary = Vocabulary::marks();
  for (const auto& symbol : subwords.symbols_for(side, min_count)) vocabulary.add(symbol);
  return vocabulary;
}

std::string round_trip(const Subwords& subwords, const Vocabulary& vocabulary,
                       const std::vector<std::string_view>& words) {
  Ids ids;
  for (const std::string_view word : words) {
    for (const auto& piece : subwords.split(word, vocabulary))
      ids.push_back(vocabulary.word_id(piece));
  }
  return subwords.join(ids, vocabulary);
}

TEST_CASE("subwords spell their text exactly, however many are asked for") {
  const Pairs pairs = raw_pairs();
  for (const Index count : {Index{1}, Index{70}, limits::subwords}) {
    const Subwords subwords = Subwords::learn(pairs, count);
    CHECK((subwords.serialized() == Subwords::learn(pairs, count).serialized()));
    if (count == 70) CHECK(subwords.size() == 70);
    for (const Sentences* side : {&pairs.source, &pairs.target}) {
      for (const Index min_count : {1, 15}) {
        const Vocabulary vocabulary = vocabulary_for(subwords, *side, min_count);
        for (const Index row : {0, 1}) {
          const std::string text = round_trip(subwords, vocabulary, side->spell(row));
          CHECK(split_words(text) == side->spell(row));
        }
      }
    }
  }
}

TEST_CASE("words are split as SentencePiece splits them") {
  // Few letters, so that pieces overlap and tie.
  const std::array letters{"a", "b", "c", "ä", "中"};
  std::mt19937 random(1);
  const auto any_word = [&] {
    std::string word;
    for (auto left = 1 + random() % 20; left > 0; --left)
      word += letters[random() % letters.size()];
    return word;
  };
  Pairs pairs;
  for (int i = 0; i < 300; ++i) pairs.add(any_word(), any_word());
  const Merges merges(Subwords::learn(pairs, 200).serialized());
  sentencepiece::SentencePieceProcessor oracle;
  REQUIRE(oracle.LoadFromSerializedProto(merges.serialized()).ok());
  CHECK(merges.size() == oracle.GetPieceSize());
  for (int i = 0; i < 1000; ++i) {
    const std::string word = any_word();
    CHECK((merges.apply("\u2581" + word) == oracle.EncodeAsPieces(word)));
  }
}

TEST_CASE("subwords are learned from text that has no spaces") {
  std::string paragraph;
  for (int i = 0; i < 1000; ++i) paragraph += "中文字";
  Pairs pairs;
  pairs.add(paragraph, paragraph);
  const Subwords subwords = Subwords::learn(pairs, 30);
  const Vocabulary vocabulary = vocabulary_for(subwords, pairs.source, 1);
  CHECK(subwords.split(paragraph, vocabulary).size() < 1000);
  CHECK(round_trip(subwords, vocabulary, {paragraph}) == paragraph);
}

TEST_CASE("a run is resumed with its own subwords, whatever would be learned now") {
  const TemporaryFolder folder;
  CHECK_FALSE(subwords_of_run(folder.path()));
  Recipe recipe = small("lium");
  recipe.subwords = 60;
  recipe.steps = 1;
  const Job first = prepare(recipe, raw_pairs());
  train(*first.task, first.options, {.folder = folder.path()});
  recipe.subwords = 70;
  recipe.steps = 2;
  recipe.learned_subwords = subwords_of_run(folder.path());
  const Job second = prepare(recipe, raw_pairs());
  CHECK(contains(second.notes.front(), {"keeps its 60 subwords"}));
  CHECK(train(*second.task, second.options, {.folder = folder.path(), .resume = true}).steps == 2);
}

TEST_CASE("a side has only its own subwords, and spells unseen words with them") {
  const Pairs pairs = raw_pairs();
  const Subwords subwords = Subwords::learn(pairs, 1000);
  const Vocabulary english = vocabulary_for(subwords, pairs.source, 1);
  CHECK(english.find("▁house"));
  CHECK_FALSE(english.find("▁die"));
  CHECK_FALSE(english.find("ä"));
  CHECK(subwords.split("house", english) == std::vector<std::string>{"▁house"});
  CHECK(round_trip(subwords, english, {"det", "housemouse", "<s>"}) == "det housemouse <s>");
  CHECK(round_trip(subwords, english, {"häuse", "ΩΩ", "the"}) == "h<unk>use <unk><unk> the");
}

TEST_CASE("a model with subwords reads and writes raw text, from its file and when fine-tuned") {
  const TemporaryFolder folder;
  Recipe recipe = small("lium");
  recipe.embed = recipe.hidden = 16;
  recipe.dropout = recipe.embed_dropout = recipe.context_dropout = 0;
  recipe.epochs = 60;
  recipe.valid_beam = 1;
  recipe.tie = Tie::all;
  const Pairs pairs = raw_pairs();
  const Job job = prepare(recipe, pairs, pairs.select(positions(2)));
  CHECK(train(*job.task, job.options, {.folder = folder.path(), .save_every = 1000}).best_bleu >
        99.9);

  const Seq2Seq model = load_seq2seq(folder.path());
  CHECK(near_state(model, translator(job), 0));
  CHECK(model.source_embedding.weight.identity() == model.output.weight.identity());
  CHECK(translate(model, pairs.source, {{.beam = 1}})[1] == "Eine Maus ▁fin▁det▁ ▅▅ 中文😀");

  Pairs more = pairs;
  more.add("The Ωmega", "Das Haus");
  Recipe tuning{.init = folder.path()};
  const Job tuned = prepare(tuning, more, pairs);
  CHECK(contains(tuned.notes.front(), {"source subwords", "Ω"}));
  const Seq2Seq& heir = translator(tuned).eval();
  CHECK(unknown_share(heir.split(more).source, heir.source_vocabulary) == 0);
  CHECK(heir.source_embedding.weight.identity() == heir.output.weight.identity());
  CHECK(translate(heir, pairs.source, {{.beam = 1}})[0] == "Das Haus, die Häuser.");
  tuning.subwords = 0;
  CHECK_FAILS(prepare(tuning, more), "--subwords", "--init");

  for (const char* damage : {"x", "0", "ffff"}) {
    Archive archive = to_archive(model);
    std::string& about = archive.metadata["ferry"];
    about.insert(about.find(R"("subwords":")") + 12, damage);
    CHECK_FAILS(from_archive(archive), "subwords are damaged");
  }
}

}  // namespace
}  // namespace ferry::test
