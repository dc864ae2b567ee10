// The presets, and the options that they are made of.
#include "recipes.h"

#include <ferry/core/files.h>
#include <ferry/core/limits.h>
#include <ferry/models/evaluate.h>

#include <random>

namespace ferry::test {
namespace {

TEST_CASE("the defaults give way to flags and to little data") {
  const Job dot = prepare({.dropout = 0, .attention = nn::Score::dot}, digits(1000), digits());
  const Seq2SeqConfig& config = translator(dot).config;
  CHECK(config.decoder == Decoder::conditional);
  CHECK_FALSE(config.wide_encoder);
  CHECK(config.embed_dropout == 0);
  CHECK(config.context_dropout == 0);
  CHECK(dot.task->steps_per_epoch() == 100);

  const Job text = prepare({.hidden = 4, .dropout = 0.3, .seq_len = 10}, prose(), prose());
  CHECK(std::get<CharRnn>(text.task->model).config.weight_dropout == 0.2);
  CHECK(text.task->steps_per_epoch() == 199 / (4 * 10));
}

Vocabulary letters() { return Vocabulary({"<pad>", "<unk>", "<s>", "</s>", "a", "b", "c", "d"}); }

Seq2SeqConfig conditional_config() {
  return {.cell = Cell::gru,
          .embed = 3,
          .hidden = 4,
          .attention = nn::Score::additive,
          .input_feeding = false,
          .decoder = Decoder::conditional,
          .wide_encoder = true,
          .layer_norm = true,
          .tie = Tie::output,
          .embed_dropout = 0.1,
          .context_dropout = 0.2};
}

TEST_CASE("the conditional decoder follows its equations") {
  manual_seed(1);
  Seq2Seq m(conditional_config(), letters(), letters());
  m.eval();
  const double scale = std::sqrt(3.0);
  const Tensor ids = tensor<Index>({{4}, {5}, {6}, {end_id}});
  const Tensor values =
      m.context_norm.value()(squeeze(m.encoder(m.source_embedding(ids) * scale).output, 1));
  Tensor h = unsqueeze(tanh(m.bridge.value()(mean(values, 0))), 0);
  std::vector<Tensor> logits;
  for (const Index id : {Index{start_id}, Index{5}, Index{4}}) {
    const Tensor word = m.target_embedding(tensor<Index>({id})) * scale;
    h = m.decoder.step(word, {unsqueeze(h, 0)}).output;
    const Tensor scores = m.attention.score.value()(
        tanh(m.attention.query.value()(h) + m.attention.key.value()(values)));
    const Tensor context = matmul(softmax(transpose(scores)), values);
    h = m.conditional.value().decoder.step(context, {unsqueeze(h, 0)}).output;
    const Tensor deep =
        m.attention.combine(cat({context, h}, 1)) + m.conditional.value().word(word);
    logits.push_back(
        linear(tanh(m.output_norm.value()(deep)), m.target_embedding.weight, m.output.bias));
  }
  CHECK(near(m(PairBatch::of({sources.data(), 1}, {targets.data(), 1})), cat(logits)));
}

TEST_CASE(
    "every kind of decoder has right gradients, searches as it scores, and survives its file") {
  const std::vector<Seq2SeqConfig> configs{
      conditional_config(),
      {.layers = 2, .embed = 3, .hidden = 2, .decoder = Decoder::conditional, .tie = Tie::all},
      {.embed = 3, .hidden = 2, .input_feeding = false, .wide_encoder = true, .layer_norm = true},
      {.embed = 3, .hidden = 2, .attention = nn::Score::dot, .tie = Tie::output}};
  for (const Seq2SeqConfig& config : configs) {
    manual_seed(1);
    Model made = Seq2Seq(config, letters(), letters());
    INFO(describe(made));
    auto& model = std::get<Seq2Seq>(made);
    const TemporaryFolder folder;
    save_model(folder / "model", model);
    CHECK(describe(load_model(folder / "model")) == describe(made));

    for_each_device([&](Device device) {
      Seq2Seq loaded = load_seq2seq(folder / "model");
      const auto results =
          beam_search(loaded.to(device), sources, {.beam = 3, .length_penalty = 0.5});
      for (std::size_t i = 0; i < sources.size(); ++i) {
        for (const Hypothesis& one : results[i]) {
          const PairBatch alone = PairBatch::of({&sources[i], 1}, {&one.words, 1});
          const double loss = cross_entropy(model.eval()(alone), alone.targets).item();
          CHECK(one.score ==
                doctest::Approx(-loss * std::sqrt(one.words.size() + 1)).epsilon(1e-4));
        }
      }
    });

    set_precision(DType::float64, model.train());
    const PairBatch batch = PairBatch::of(sources, targets);
    const GradientCheck check = check_gradients(
        [&] { return cross_entropy(model(batch), batch.targets, {.label_smoothing = 0.1}); },
        model.parameters());
    INFO(check.report);
    CHECK(check.passed);
  }
  CHECK_FAILS(Seq2Seq({.attention = nn::Score::dot, .wide_encoder = true}, letters(), letters()),
              "dot", "cannot be wide");
  CHECK_FAILS(Seq2Seq({.tie = Tie::all}, letters(), Vocabulary::marks()), "same vocabulary");
}

TEST_CASE("without teacher forcing, the decoder reads its own likeliest words") {
  for_each_example<Seq2Seq>([](const Example&, Seq2Seq& model) {
    const PairBatch batch = PairBatch::of(sources, targets);
    const Tensor logits = model.free_running(batch);
    const Ids chosen = argmax(logits).to_vector<Id>();
    std::vector<Ids> own(targets.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) own[batch.owners[i]].push_back(chosen[i]);
    for (Ids& words : own) words.pop_back();
    CHECK(near(logits, model(PairBatch::of(sources, own))));
  });
}

/// Trains a preset at small size on each device, in one go and with a restart.
template <class Corpus>
void check_preset(Recipe recipe, const Corpus& data) {
  INFO(recipe.preset);
  for_each_device([&](Device device) {
    recipe.device = device;
    const TemporaryFolder folder;
    const auto run = [&](const RunOptions& options) {
      const Job job = prepare(recipe, data, data);
      return train(*job.task, job.options, options);
    };
    const Job untrained = prepare(recipe, data, data);
    const double before = Trainer(*untrained.task, untrained.options).validation_loss();
    CHECK(run({folder / "whole"}).best_loss < before - 0.005);

    Index left = 7;
    CHECK_FALSE(
        run({.folder = folder / "parts", .should_stop = [&] { return --left == 0; }}).finished);
    run({folder / "parts", true});
    for (const char* file : {RunFolder::checkpoint_file, RunFolder::model_file}) {
      CHECK((read_file(folder / "parts" / file) == read_file(folder / "whole" / file)));
    }
  });
}

TEST_CASE("each preset learns on each device, and resumes to the same bits") {
  check_preset(small("awd"), prose());
  check_preset(small("reverse"), digits());
  Recipe lium = small("lium");
  lium.valid_beam = 1;
  check_preset(lium, digits());
  for (const char* name : {"luong", "luong-wmt"}) {
    Recipe recipe = small(name);
    recipe.batch.reset();
    recipe.max_tokens = 30;
    recipe.epochs = 6;
    check_preset(recipe, digits());
  }
  CHECK_FAILS(prepare(small("luong"), prose()), "no preset 'luong'");
}

TEST_CASE("luong-wmt has fairseq's number of parameters") {
  Seq2SeqConfig config = std::ranges::find(pair_presets(), "luong-wmt", &PairPreset::name)->model;
  const Index width = config.hidden;
  REQUIRE(config.embed == width);
  const auto words = [](Index size) {
    Vocabulary vocabulary = Vocabulary::marks();
    while (vocabulary.size() < size) vocabulary.add(text_of(vocabulary.size()));
    return vocabulary;
  };
  // The count is a quadratic in the width, so three narrow models tell it.
  const auto at = [&](Index narrow) {
    config.embed = config.hidden = narrow;
    return Seq2Seq(config, words(8791), words(6655)).parameter_count();
  };
  const Index one = at(1), two = at(2), three = at(3);
  CHECK(one + (width - 1) * (two - one) + (width - 1) * (width - 2) / 2 * (three - 2 * two + one) ==
        93'171'655);
}

TEST_CASE("accumulated batches of unlike sizes train as one large batch does") {
  const auto trained = [](Index batch, Index accumulate) {
    Recipe recipe = small("reference");
    recipe.dropout = 0;
    recipe.clip = 0.01;
    recipe.batch = batch;
    recipe.accumulate = accumulate;
    Job job = prepare(recipe, digits(), digits());
    set_precision(DType::float64, job.task->model);
    CHECK(train(*job.task, job.options).steps == 4);
    return job;
  };
  CHECK(near_state(trained(7, 8).task->model, trained(40, 1).task->model, 1e-9));
}

/// Its gradient never changes, and its validations go as it is told.
class Scripted final : public Task {
 public:
  explicit Scripted(std::vector<std::pair<double, double>> losses_and_bleus = {})
      : Task(CharRnn({.embed = 2, .hidden = 2}, Vocabulary({"a"}))),
        script_(std::move(losses_and_bleus)) {}

  const Parameter& weight() const { return std::get<CharRnn>(model).output.bias; }
  Index steps_per_epoch() const override { return 2; }
  Loss loss(Index epoch, Index, Generator) override {
    epoch_ = epoch;
    return {sum(weight()), 1};
  }
  double validation_loss() const override { return script_.at(epoch_).first; }
  double validation_bleu(Index) const override { return script_.at(epoch_).second; }
  Settings settings() const override { return {}; }

 private:
  std::vector<std::pair<double, double>> script_;
  Index epoch_ = 0;
};

TEST_CASE("the rate rises over the warm-up and falls over the decay, and weights decay") {
  Scripted task;
  Trainer trainer(task, {.lr = 1, .epochs = 5, .warmup = 4, .decay = 0.4, .weight_decay = 0.1});
  for (const double rate : {0.25, 0.5, 0.75, 1., 1., 1., 1., 0.75, 0.5, 0.25}) {
    const double before = task.weight().item();
    trainer.step();
    CHECK(task.weight().item() == doctest::Approx(before * (1 - 0.1 * rate) - rate));
  }
}

TEST_CASE("the best is kept by loss or BLEU, and patience runs out across a restart") {
  const std::vector<std::pair<double, double>> script{{5, 0},   {4, 0},   {4.5, 9},
                                                      {4.2, 7}, {4.1, 8}, {1, 99}};
  for (const Criterion criterion : {Criterion::loss, Criterion::bleu}) {
    const bool by_bleu = criterion == Criterion::bleu;
    const TemporaryFolder folder;
    TrainOptions options{.epochs = 6, .keep_best = criterion, .valid_bleu = true, .patience = 2};
    Scripted task(script);
    Index left = 7;
    train(task, options, {.folder = folder.path(), .should_stop = [&] { return --left == 0; }});
    for (int again = 0; again < 2; ++again) {
      const RunResult result = train(task, options, {folder.path(), true});
      CHECK(result.out_of_patience);
      CHECK(result.steps == (by_bleu ? 10 : 8));
      CHECK(result.best_loss == (by_bleu ? 4.5 : 4));
      CHECK(result.best_bleu == (by_bleu ? 9 : 0));
    }
    CHECK(contains(read_file(folder / RunFolder::metrics_file), {R"("valid_bleu":7.0)"}));
    options.average = 0.9;
    CHECK_FAILS(train(task, options, {folder.path(), true}), "without average 0.9");
  }
}

TEST_CASE("the model that is kept has the averaged weights, and training goes on without them") {
  const TemporaryFolder folder;
  const auto run = [&](const char* name, double average) {
    Recipe recipe = small("awd");
    recipe.average = average;
    const Job job = prepare(recipe, prose(), prose());
    const double loss = train(*job.task, job.options, {folder / name}).best_loss;
    CHECK(evaluate(load_char_rnn(folder / name), prose()).total.loss() == loss);
    CHECK(near_state(load_model(folder / name), job.task->model, 0));
  };
  run("averaged", 0.9);
  run("plain", 0);
  const Model latest = load_model(folder / "averaged" / RunFolder::checkpoint_file);
  CHECK(near_state(latest, load_model(folder / "plain"), 0));
  CHECK_FALSE(near_state(latest, load_model(folder / "averaged")));
}

TEST_CASE("the share that is held out can be chosen") {
  Recipe recipe = small("reference");
  recipe.valid_fraction = 0.1;
  CHECK(contains(prepare(recipe, prose()).notes.back(), {"180 characters to train on, 20 to"}));
  CHECK(
      contains(prepare(recipe, digits(11'000)).notes.back(), {"9900 pairs to train on, 1100 to"}));
  recipe.valid_fraction = 1;
  CHECK_FAILS(prepare(recipe, prose()), "between 0 and 1");
}

}  // namespace
}  // namespace ferry::test
