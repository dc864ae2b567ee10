// The maths of both models, and their file.
#include <ferry/models/evaluate.h>

#include "examples.h"

namespace ferry::test {
namespace {

using namespace models;

Tensor loss_of(const CharRnn& model) {
  return cross_entropy(model(slice(text_ids(), 0, 0, -1)).output, slice(text_ids(), 0, 1));
}

Tensor loss_of(const Seq2Seq& model) {
  const PairBatch batch = PairBatch::of(sources, targets);
  return cross_entropy(model(batch), batch.targets);
}

TEST_CASE_TEMPLATE("the loss and its gradients are PyTorch's", Net, CharRnn, Seq2Seq) {
  for_each_example<Net>([](const Example& example, Net& model) {
    const Tensor loss = loss_of(model);
    CHECK(loss.device() == model.device());
    CHECK(near(loss, example["out/loss"]));
    loss.backward();
    for (const NamedTensor& parameter : model.named_parameters()) {
      INFO(parameter.name);
      CHECK(near(parameter.tensor.grad(), example["grad/" + parameter.name]));
    }
  });
}

TEST_CASE_TEMPLATE("the gradients pass a float64 check, with dropout" * doctest::test_suite("long"),
                   Net, CharRnn, Seq2Seq) {
  for (const Example& example : examples<Net>()) {
    INFO(example.name);
    Net model = example.model<Net>();
    set_precision(DType::float64, model.train());
    const GradientCheck check = check_gradients([&] { return loss_of(model); }, model.parameters());
    INFO(check.report);
    CHECK(check.passed);
  }
}

TEST_CASE_TEMPLATE("dropout is the same on every device", Net, CharRnn, Seq2Seq) {
  Net model = examples<Net>().front().template model<Net>();
  const Tensor plain = loss_of(model);
  manual_seed(1);
  const Tensor dropped = loss_of(model.train());
  CHECK_FALSE(near(dropped, plain));
  for_each_device([&](Device device) { CHECK(near(loss_of(model.to(device)), dropped)); });
}

TEST_CASE("char-rnn gives the same logits step by step, while it moves between devices") {
  for_each_example<CharRnn>([](const Example& example, CharRnn& model) {
    RecurrentState state;
    for (Index t = 0; t < 4; ++t) {
      if (t == 2) model.to(Device::cpu());
      const RecurrentResult result = model(text_ids()[t], state);
      CHECK(near(result.output, example["out/logits"][t]));
      state = result.state;
    }
  });
}

TEST_CASE("evaluation gives each pair PyTorch's loss") {
  for_each_example<Seq2Seq>([](const Example& example, Seq2Seq& model) {
    Pairs pairs;
    pairs.add("a b c", "x w");
    pairs.add("c", "z </s> y w x");
    pairs.add("b never-seen a a c", "");
    pairs.add("", "y y z");
    pairs.add("a c", "w z");
    const Evaluation result = evaluate(model, pairs);
    CHECK(result.total.tokens == 17);
    CHECK(result.total.loss() == doctest::Approx(example["out/loss"].item()));
    for (Index i = 0; i < pairs.size(); ++i) {
      CHECK(result.lines[i].nats == doctest::Approx(example["out/nats"][i].item()));
      CHECK(result.lines[i].tokens == std::ssize(targets[i]) + 1);
    }
  });
}

TEST_CASE("a long text is evaluated as if in one piece") {
  const CharRnn model = examples<CharRnn>().front().model<CharRnn>();
  manual_seed(1);
  const Tensor ids = randint({2500, 1}, 0, 5);
  std::string text;
  for (const Id id : ids.to_vector<Id>()) text += model.vocabulary[id];
  const Tensor whole = cross_entropy(model(slice(ids, 0, 0, -1)).output, slice(ids, 0, 1));
  const Surprise total = evaluate(model, Text(LineReader::of(text, "text"))).total;
  CHECK(total.tokens == 2499);
  CHECK(total.loss() == doctest::Approx(whole.item()).epsilon(1e-6));

  const auto lines = evaluate(model, Text(LineReader::of("ab€\n\nb", "text"))).lines;
  REQUIRE(lines.size() == 3);
  CHECK(std::vector{lines[0].tokens, lines[1].tokens, lines[2].tokens} ==
        std::vector<Index>{3, 1, 1});
  CHECK_FAILS(evaluate(model, Text(LineReader::of("a\nbü", "f.txt"))), "f.txt, line 2", "'ü'");
  CHECK_FAILS(evaluate(model, Text(LineReader::of("a", "f.txt"))), "f.txt", "2 characters");
}

TEST_CASE("seq2seq's passes never wait for the device") {
  for (const Example& example : examples<Seq2Seq>()) {
    Seq2Seq model = example.model<Seq2Seq>();
    model.to(Device::sim()).train();
    const auto transfers_at = [&](std::size_t length) {
      const std::vector<Ids> sentences{Ids(length, 4), Ids(length / 2, 5)};
      const PairBatch batch = PairBatch::of(sentences, sentences);
      const auto before = Device::sim().transfers();
      cross_entropy(model(batch), batch.targets).backward();
      return Device::sim().transfers() - before;
    };
    CHECK(transfers_at(4) == transfers_at(12));
  }
}

TEST_CASE_TEMPLATE("a saved model comes back the same", Net, CharRnn, Seq2Seq) {
  const TemporaryFolder folder;
  for_each_example<Net>([&](const Example& example, Net& model) {
    save_model(folder / "model.safetensors", model);
    const Model loaded = load_model(folder.path());
    CHECK(near_state(loaded, model, 0));
    CHECK(describe(loaded) == describe(from_archive(example.file())));
    CHECK(std::get<Net>(loaded).device() == Device::cpu());
  });
}

TEST_CASE("tied weights stay tied through the file") {
  const TemporaryFolder folder;
  CharRnn model({.layers = 1, .embed = 3, .hidden = 3}, Vocabulary({"a", "b"}));
  model.output.weight.tie(model.embedding.weight);
  save_model(folder / "tied", model);
  const CharRnn loaded = load_char_rnn(folder / "tied");
  CHECK(loaded.output.weight.identity() == loaded.embedding.weight.identity());
  CHECK(contains(describe(load_model(folder / "tied")), {R"("parameters":104)"}));
  CHECK_FAILS(load_seq2seq(folder / "tied"), "is a char-rnn model", "needs a seq2seq");
}

TEST_CASE("a model file that lies is refused with the cause") {
  const Archive honest = Example{"seq2seq-lstm-2-1-6-true-dot-true"}.file();
  const auto claiming = [&](std::string_view truth, std::string_view lie) {
    Archive archive = honest;
    std::string& about = archive.metadata["ferry"];
    about.replace(about.find(truth), truth.size(), lie);
    return from_archive(archive);
  };
  CHECK_FAILS(claiming(R"("hidden": 6)", R"("hidden": 1000000)"), honest.origin, "has shape");
  CHECK_FAILS(claiming(R"("hidden": 6)", R"("hidden": 1000000000)"), "hidden", "limit");
  CHECK_FAILS(claiming(R"("hidden": 6)", R"("hidden": 7)"), "must be even");
  CHECK_FAILS(claiming(R"("hidden": 6)", R"("hidden": -6)"), "hidden = -6");
  CHECK_FAILS(claiming(R"("hidden": 6)", R"("hidden": 6.5)"), "hidden = 6.5");
  CHECK_FAILS(claiming(R"("hidden": 6,)", ""), "no 'hidden'");
  CHECK_FAILS(claiming(R"("layers": 2)", R"("layers": 999999999)"), "too few tensors");
  CHECK_FAILS(claiming(R"("layers": 2)", R"("layers": 3)"), "encoder.weight_ih_l2", "missing");
  CHECK_FAILS(claiming(R"("layers": 2)", R"("layers": 1)"), "no place for", "_l1");
  CHECK_FAILS(claiming("lstm", "gru"), "has shape");
  CHECK_FAILS(claiming("lstm", "qrnn"), "cell", "qrnn");
  CHECK_FAILS(claiming("dot", "general"), "attention.query.weight");
  CHECK_FAILS(claiming("0.25", "2"), "dropout = 2");
  CHECK_FAILS(claiming("seq2seq", "transformer"), "transformer");
  CHECK_FAILS(claiming(R"("z")", R"("z", "more")"), "target_embedding.weight", "vocabulary");
  CHECK_FAILS(claiming(R"("z")", R"("two\nlines")"), "target_vocab", "not one word");
  CHECK_FAILS(claiming(R"("z")", "7"), "target_vocab");
  CHECK_FAILS(claiming("<pad>", "pad"), "must begin with <pad>");
  CHECK_FAILS(from_archive({honest.tensors}), "no description");

  Archive broken = honest;
  Tensor& weights = broken.tensors.front().tensor;
  weights = weights * not_a_number;
  CHECK_FAILS(from_archive(broken), broken.tensors.front().name, "NaN");
  weights = zeros(weights.shape(), {DType::int64});
  CHECK_FAILS(from_archive(broken), "int64");
}

}  // namespace
}  // namespace ferry::test
