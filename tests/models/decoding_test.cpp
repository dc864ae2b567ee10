// Beam search, translation, sampling, BLEU and the plots.
#include <ferry/models/evaluate.h>
#include <ferry/models/plot.h>
#include <ferry/models/sample.h>

#include <set>
#include <thread>

#include "examples.h"

namespace ferry::test {
namespace {

using namespace models;

Seq2Seq translator() { return Example{"seq2seq-lstm-2-1-6-true-dot-true"}.model<Seq2Seq>(); }

/// The logits [words + 1, vocabulary] when the model is made to say `words`.
Tensor forced_logits(const Seq2Seq& model, const Ids& source, const Ids& words) {
  return model(PairBatch::of({&source, 1}, {&words, 1}));
}

double forced_score(const Seq2Seq& model, const Ids& source, Ids words) {
  const Tensor logits = forced_logits(model, source, words);
  words.push_back(end_id);
  return -cross_entropy(logits, tensor(words)).item();
}

Sentences mixed_lines(Index count) {
  Generator generator{1};
  Sentences lines;
  while (lines.size() < count) {
    std::string line;
    for (auto words = generator() % 9; words > 0; --words) line += {"abcd"[generator() % 4], ' '};
    lines.add(line);
  }
  return lines;
}

TEST_CASE("beam search finds what PyTorch finds") {
  for_each_example<Seq2Seq>([](const Example& example, Seq2Seq& model) {
    std::vector<double> scores;
    Ids words;
    for (const auto& hypotheses : beam_search(model, sources, {.beam = 3})) {
      scores.push_back(hypotheses.front().score);
      std::ranges::copy(hypotheses.front().words, std::back_inserter(words));
      words.push_back(end_id);
    }
    CHECK(words == example["out/beam_words"].to_vector<Id>());
    CHECK(near(tensor(scores), example["out/beam_scores"]));
  });
}

TEST_CASE("every result scores as it does when forced, with a beam above the vocabulary too") {
  for (const Example& example : examples<Seq2Seq>()) {
    const Seq2Seq model = example.model<Seq2Seq>();
    for (const Index beam : {2, 11}) {
      const auto results = beam_search(model, sources, {.beam = beam});
      for (std::size_t i = 0; i < sources.size(); ++i) {
        CHECK(std::ssize(results[i]) >= beam);
        CHECK(std::ranges::is_sorted(results[i], std::greater{}, &Hypothesis::score));
        for (const Hypothesis& one : results[i]) {
          CHECK(one.score == doctest::Approx(forced_score(model, sources[i], one.words)));
        }
      }
    }
  }
}

TEST_CASE("a beam that holds everything is brute force") {
  const Seq2Seq model = translator();
  std::vector<Ids> all{{}};
  for (std::size_t i = 0; all[i].size() < 3; ++i) {
    for (const Id word : {1, 4, 5, 6, 7}) {
      Ids longer = all[i];
      longer.push_back(word);
      all.push_back(longer);
    }
  }
  std::map<double, Ids, std::greater<>> ranked;
  for (const Ids& words : all) ranked[forced_score(model, sources[0], words)] = words;

  const auto found =
      beam_search(model, sources, {.beam = 200, .length_factor = 0, .length_margin = 4}).front();
  REQUIRE(found.size() == all.size());
  CHECK(found.front().words == ranked.begin()->second);
  std::set<Ids> different;
  for (const Hypothesis& one : found) different.insert(one.words);
  CHECK(different == std::set(all.begin(), all.end()));
}

TEST_CASE("beam 1 is greedy") {
  for_each_example<Seq2Seq>([](const Example&, Seq2Seq& model) {
    const Ids& source = sources[1];
    Ids greedy;
    while (greedy.size() + 1 < 2 * (source.size() + 1) + 10) {
      auto logits = forced_logits(model, source, greedy)[-1].to_vector<double>();
      logits[pad_id] = logits[start_id] = -inf;
      const auto word = static_cast<Id>(std::ranges::max_element(logits) - logits.begin());
      if (word == end_id) break;
      greedy.push_back(word);
    }
    CHECK(beam_search(model, sources, {.beam = 1})[1].front().words == greedy);
  });
}

TEST_CASE("a model that never ends stops at each sentence's own cap") {
  const Seq2Seq model = translator();
  for (const double bias : {-1e4, -inf}) {
    model.output.bias.detach()[end_id].assign(tensor<double>(bias));
    const auto results = beam_search(model, sources);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      CHECK(results[i].front().words.size() + 1 == 2 * (sources[i].size() + 1) + 10);
    }
  }
  model.output.bias.assign(tensor<double>(not_a_number));
  CHECK_FAILS(beam_search(model, sources), "not finite");
}

TEST_CASE("translations do not depend on the batch") {
  const Sentences lines = mixed_lines(50);
  for (const Example& example : examples<Seq2Seq>()) {
    INFO(example.name);
    const Seq2Seq model = example.model<Seq2Seq>();
    const auto alone = translate(model, lines, {.batch = 1});
    REQUIRE(alone.size() == 50);
    CHECK(translate(model, lines, {.batch = 7}) == alone);
    CHECK(translate(model, lines, {.batch = 50}) == alone);
    std::string third;
    for (const std::string_view word : lines.spell(2)) third += text_of(word, ' ');
    CHECK(translate(model, third) == alone[2]);
  }
}

TEST_CASE("blank and very long lines each give one translation, in order") {
  const Seq2Seq model = translator();
  std::string text = "a b\n\n \t\n";
  for (int i = 0; i < 700; ++i) text += "c a ";
  for (int i = 0; i < 70; ++i) text += "\na b";
  LineReader input = LineReader::of(text, "input");
  std::vector<Translation> results;
  translate(model, input, {.batch = 1}, [&](const Translation& one) { results.push_back(one); });
  REQUIRE(results.size() == 74);
  for (Index i = 0; i < 74; ++i) CHECK(results[i].line == i + 1);
  CHECK(spell(model, results[1].hypotheses.at(0)).empty());
  CHECK(spell(model, results[2].hypotheses.at(0)).empty());
  CHECK(results[3].source.size() == 1400);
  CHECK(results[73].hypotheses[0].words == results[0].hypotheses[0].words);
}

TEST_CASE("8 threads translate with one const model") {
  const Sentences lines = mixed_lines(20);
  const Seq2Seq model = translator();
  std::vector<std::vector<std::string>> results(8);
  {
    std::vector<std::jthread> workers;
    workers.reserve(results.size());
    for (auto& result : results) workers.emplace_back([&] { result = translate(model, lines); });
  }
  for (const auto& result : results) CHECK(result == translate(model, lines));
}

TEST_CASE("inference refuses dropout and impossible options") {
  Seq2Seq model = translator();
  CHECK_FAILS(beam_search(model, sources, {.beam = 0}), "beam", "0");
  CHECK_FAILS(translate(model, mixed_lines(3), {.batch = 0}), "batch", "0");
  CHECK_FAILS(beam_search(model.train(), sources), "eval()");
}

TEST_CASE("sampling gives the prime and then exactly N whole characters") {
  for_each_example<CharRnn>([](const Example&, CharRnn& model) {
    const auto written = [&](const SampleRequest& request, std::uint64_t seed) {
      Generator generator{seed};
      return sample_text(model, request, generator);
    };
    for (const Index length : {0, 1, 64, 130}) {
      const std::string text = written({"€😀a", length}, 1);
      CHECK(text.starts_with("€😀a"));
      CHECK(Text(LineReader::of(text, "sample")).size() == 3 + length);
    }
    CHECK(written({"", 50}, 1) == written({"", 50}, 1));
    CHECK(written({"", 50}, 1) != written({"", 50}, 2));
    CHECK('\n' + written({"", 50}, 1) == written({"\n", 50}, 1));
    CHECK_FAILS(written({"a中"}, 1), "the prime", "'中' (U+4E2D)");
    CHECK_FAILS(written({"a\xFF"}, 1), "the prime", "0xFF");

    Text cold(LineReader::of(written({"ab", 70, {.temperature = 0}}, 1), "sample"));
    cold.renumber(model.vocabulary);
    const Tensor ids = tensor(cold.ids, {72, 1});
    CHECK(same(slice(argmax(model(ids).output), 0, 1, -1), slice(ids, 0, 2)));
  });
}

TEST_CASE("sampled text is handed over at once, and again whenever 10 ms have passed") {
  const CharRnn model({.embed = 2, .hidden = 2}, Vocabulary({"a", "b"}));
  Generator generator{1};
  std::vector<std::size_t> sizes;
  sample_text(model, {.length = 200}, generator, [&](std::string_view text) {
    sizes.push_back(text.size());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  });
  CHECK(sizes == std::vector<std::size_t>{64, 64, 64, 8});
}

TEST_CASE("sampling refuses a model whose logits are NaN") {
  const CharRnn model({.embed = 2, .hidden = 2}, Vocabulary({"a", "b"}));
  model.output.bias.detach()[1].assign(full({}, NAN));
  CHECK_FAILS(sample_text(model, {}), "NaN");
}

TEST_CASE("BLEU is sacreBLEU's") {
  const auto lines_of = [](const std::string& key) {
    std::vector<std::string> lines;
    LineReader reader = LineReader::of(pytorch().metadata.at(key), key);
    while (const auto line = reader.next()) lines.push_back(*line);
    return lines;
  };
  Sentences references;
  for (const std::string& line : lines_of("bleu")) references.add(line);
  CHECK(bleu(lines_of("bleu"), references) == doctest::Approx(100));
  for (const std::string name : {"close", "short", "smoothed", "wrong", "tiny"}) {
    CHECK(bleu(lines_of("bleu/" + name), references) ==
          doctest::Approx(Example{"bleu"}["out/" + name].item()));
  }
}

TEST_CASE("attention weights belong to the hypothesis that is returned") {
  const Seq2Seq model = translator();
  const auto results = beam_search(model, sources, {.attention = true});
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const Hypothesis& last = results[i].back();
    REQUIRE(last.attention.size() == last.words.size() + 1);
    auto [memory, decoding] = model.encode(Padded::sources({&sources[i], 1}));
    for (std::size_t t = 0; t < last.attention.size(); ++t) {
      const Index word = t == 0 ? start_id : last.words[t - 1];
      decoding = model.step(tensor<Index>({word}), decoding, memory);
      CHECK(near(tensor(last.attention[t]), decoding.weights[0]));
    }
  }
}

TEST_CASE("beam search waits for the device once a step") {
  for_each_device([](Device device) {
    Seq2Seq model = translator();
    model.output.bias.detach()[end_id].assign(tensor<float>(-1e4));
    model.to(device);
    const std::vector<Ids> sources{{4, 5, 4}, {5}};
    const auto before = device.downloads();
    beam_search(model, sources, {.length_factor = 1, .length_margin = 2});
    CHECK(device.downloads() - before == (device.is_host() ? 0 : 6));
  });
}

TEST_CASE("markup in a word stays text in a plot") {
  const Seq2Seq model = translator();
  LineReader input = LineReader::of("<script>x</script> R&D ]]> \x01 中", "input");
  std::string svg;
  translate(model, input, {.search = {.attention = true}},
            [&](const Translation& one) { svg = attention_plot(model, one); });
  CHECK(contains(svg, {">&lt;script&gt;x&lt;/script&gt;<", ">R&amp;D<", ">]]&gt;<", ">\uFFFD<",
                       ">中<", ">&lt;/s&gt;<"}));
}

TEST_CASE("the loss plot copes with one point, no change and no number") {
  for (const std::vector<Report>& reports : {std::vector<Report>{{1, 9, 0.1, 2.5, 2.5}},
                                             {{1, 9, 0.1, 0, {}}, {2, 18, 0.2, 0, 0.0}},
                                             {{1, 9, 0.1, not_a_number, {}}}}) {
    const std::string svg = loss_plot(reports);
    CHECK(svg.ends_with("</svg>\n"));
    CHECK_FALSE(contains(svg, {"nan"}));
    CHECK_FALSE(contains(svg, {"inf"}));
  }
}

}  // namespace
}  // namespace ferry::test
