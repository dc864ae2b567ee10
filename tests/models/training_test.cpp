// The trainer, its folder, and recipes.
#include <ferry/core/files.h>
#include <ferry/models/demo.h>
#include <ferry/models/evaluate.h>

#include "recipes.h"

namespace ferry::test {
namespace {

namespace fs = std::filesystem;

/// With `prose` or `digits`, an epoch has 5 steps.
Recipe small(Index steps) {
  return {.preset = "reference",
          .layers = 2,
          .embed = 4,
          .hidden = 6,
          .dropout = 0.3,
          .batch = 8,
          .lr = 0.02,
          .epochs = 4,
          .steps = steps,
          .seq_len = 4};
}

template <class Corpus>
Corpus corpus() {
  if constexpr (std::same_as<Corpus, Text>) {
    return prose();
  } else {
    return digits();
  }
}

RunResult run(const Job& job, const RunOptions& options) {
  return train(*job.task, job.options, options);
}

std::map<std::string, std::string> contents(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = read_file(entry.path());
  }
  return files;
}

Index count_of(std::string_view text, std::string_view part) {
  Index count = 0;
  for (auto at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// A task with one batch, whose loss is infinite at some steps.
class Spoiled final : public Task {
 public:
  explicit Spoiled(std::function<bool(Index)> is_spoiled)
      : Task(CharRnn({.embed = 2, .hidden = 2}, Vocabulary({"a", "b"}))),
        is_spoiled_(std::move(is_spoiled)) {}

  Index steps_per_epoch() const override { return 100; }
  Loss loss(Index, Index batch, Generator) override {
    const Tensor ids = tensor<Index>({0, 1});
    const Tensor loss = cross_entropy(std::get<CharRnn>(model)(ids).output, ids);
    return {loss * (is_spoiled_(batch) ? inf : 1), 2};
  }
  double validation_loss() const override { return 1; }
  Settings settings() const override { return {{"data", "none"}}; }

 private:
  std::function<bool(Index)> is_spoiled_;
};

TEST_CASE_TEMPLATE("20 steps, or 7, a restart and 13, give the same bits", Corpus, Text, Pairs) {
  for_each_device([](Device device) {
    const TemporaryFolder folder;
    const auto job = [&](Index steps) {
      Recipe recipe = small(steps);
      recipe.device = device;
      return prepare(recipe, corpus<Corpus>());
    };
    REQUIRE(job(20).task->steps_per_epoch() == 5);
    CHECK(run(job(20), {folder / "whole"}).steps == 20);

    run(job(7), {folder / "extended"});
    Index left = 7;
    const RunResult stopped =
        run(job(20), {.folder = folder / "stopped", .should_stop = [&] { return --left == 0; }});
    CHECK_FALSE(stopped.finished);
    CHECK(stopped.steps == 7);
    // Going on from the save at step 5 would give the same bits, so look for this one.
    CHECK((read_file(folder / "stopped" / RunFolder::checkpoint_file) ==
           read_file(folder / "extended" / RunFolder::checkpoint_file)));

    for (const char* name : {"extended", "stopped"}) {
      INFO(name);
      CHECK(run(job(20), {folder / name, true}).finished);
      for (const char* file : {RunFolder::checkpoint_file, RunFolder::model_file}) {
        CHECK((read_file(folder / name / file) == read_file(folder / "whole" / file)));
      }
    }
  });
}

TEST_CASE_TEMPLATE("a model learns, and learns the same on every device", Corpus, Text, Pairs) {
  const Job expected = prepare(small(20), corpus<Corpus>());
  const double before = Trainer(*expected.task, expected.options).validation_loss();
  CHECK(run(expected, {}).best_loss < before - 0.02);
  for_each_device([&](Device device) {
    Recipe recipe = small(20);
    recipe.device = device;
    const Job job = prepare(recipe, corpus<Corpus>());
    const Generator own = default_generator();
    run(job, {});
    CHECK(near_state(job.task->model, expected.task->model, 1e-3));
    CHECK(default_generator().position == own.position);
  });
}

TEST_CASE("the rate falls over the second half of the epochs, and not at all with steps alone") {
  // Adam's first update moves each weight by the rate, and so does any with an unchanged gradient.
  const auto moves = [](const TrainOptions& options) {
    Spoiled task([](Index) { return false; });
    set_precision(DType::float64, task.model);
    const Parameter& weight = std::get<CharRnn>(task.model).output.bias;
    Trainer trainer(task, options);
    std::vector<double> sizes;
    while (trainer.steps() < trainer.last_step()) {
      const double before = weight[0].item();
      trainer.step();
      sizes.push_back(std::abs(weight[0].item() - before) / options.lr);
    }
    return std::vector{sizes[0], sizes[50], sizes[75], sizes[99]};
  };
  CHECK(near(moves({.lr = 1e-9, .epochs = 1}), {1, 1, 0.5, 0.02}, 1e-3));
  CHECK(near(moves({.lr = 1e-9, .steps = 100}), {1, 1, 1, 1}, 1e-3));
}

TEST_CASE("the folder has its four files, and the model's loss is the one reported") {
  const TemporaryFolder folder;
  const RunResult result = run(prepare(small(7), prose(), repeated("the fox\n", 2)),
                               {.folder = folder.path(), .save_every = 3});
  auto files = contents(folder.path());
  CHECK(files.size() == 4);
  CHECK(count_of(files["metrics.jsonl"], "valid_loss") == 3);
  CHECK(contains(files["metrics.jsonl"], {R"({"step":3,"tokens":96,"seconds":)", R"({"step":7,)"}));
  CHECK(files["loss.svg"].starts_with("<svg"));
  CHECK(evaluate(load_char_rnn(folder.path()), repeated("the fox\n", 2)).total.loss() ==
        result.best_loss);
  CHECK(describe(load_model(folder / RunFolder::checkpoint_file)) ==
        describe(load_model(folder.path())));
}

TEST_CASE("an earlier run is never overwritten") {
  const TemporaryFolder folder;
  const RunOptions resume{folder.path(), true};
  run(prepare(small(5), digits()), resume);
  const auto before = contents(folder.path());

  CHECK_FAILS(run(prepare(small(9), digits()), {folder.path()}), "earlier run", "--resume");
  CHECK_FAILS(run(prepare(small(9), digits(40, 2)), resume), "data has changed");
  CHECK_FAILS(run(prepare(small(9), digits(), digits(40, 2)), resume), "data has changed");
  CHECK_FAILS(run(prepare(small(9), prose()), resume), "model seq2seq, not char-rnn");
  const auto resume_with = [&](auto Recipe::* setting, auto value) {
    Recipe recipe = small(9);
    recipe.*setting = value;
    return run(prepare(recipe, digits()), resume);
  };
  CHECK_FAILS(resume_with(&Recipe::hidden, 8), "hidden 6, not 8");
  CHECK_FAILS(resume_with(&Recipe::batch, 4), "batch 8, not 4");
  CHECK_FAILS(resume_with(&Recipe::seed, 2U), "seed 1, not 2");
  CHECK_FAILS(resume_with(&Recipe::min_count, 20), "--min-count");
  {
    const RunFolder other(folder.path(), true);
    CHECK_FAILS(run(prepare(small(9), digits()), resume), "another run");
  }
  CHECK(run(prepare(small(5), digits()), resume).finished);
  CHECK((contents(folder.path()) == before));

  fs::remove(folder / RunFolder::checkpoint_file);
  CHECK_FAILS(run(prepare(small(9), digits()), resume), "no checkpoint.safetensors", "--init");
}

TEST_CASE("a run that ended before it saved a step does not block another") {
  const TemporaryFolder folder;
  run(prepare(small(5), prose()), {folder / "clean"});
  for (const bool resume : {false, true}) {
    const fs::path out = folder / text_of("retried-", resume);
    Spoiled diverging([](Index step) { return step >= 20; });
    CHECK_FAILS(train(diverging, {.steps = 50}, {out}), "diverged");
    write_file(out / RunFolder::metrics_file, "{\"step\":0,\"tokens\":1,\"loss\":1}\n");
    run(prepare(small(5), prose()), {out, resume});
    auto files = contents(out);
    CHECK((files[RunFolder::checkpoint_file] ==
           read_file(folder / "clean" / RunFolder::checkpoint_file)));
    CHECK(count_of(files[RunFolder::metrics_file], "step") == 1);

    fs::remove(out / RunFolder::model_file);
    CHECK_FAILS(run(prepare(small(5), prose()), {out}), "earlier run");
  }
}

TEST_CASE("a stop before the first validation leaves a model, and changes nothing that follows") {
  const TemporaryFolder folder;
  const auto job = [](Index steps) {
    Recipe recipe = small(steps);
    recipe.lr = 30;  // so that no model is as good as the first
    recipe.patience = 2;
    return prepare(recipe, prose());
  };
  const RunResult whole = run(job(20), {folder / "whole"});
  for (const char* name : {"stopped", "ended"}) {
    run(job(20), {.folder = folder / name, .should_stop = [] { return true; }});
    CHECK(load_char_rnn(folder / name).config.hidden == 6);
  }
  CHECK(run(job(20), {folder / "stopped", true}).steps == whole.steps);
  CHECK((read_file(folder / "stopped" / RunFolder::model_file) ==
         read_file(folder / "whole" / RunFolder::model_file)));
  CHECK(std::isfinite(run(job(1), {folder / "ended", true}).best_loss));
}

TEST_CASE("a validation beam that is too wide for a sentence is refused before step 1") {
  Recipe recipe = small(1);
  recipe.valid_bleu = true;
  recipe.valid_beam = 10'000;
  Pairs validation;
  std::string words;
  for (int i = 0; i < 101; ++i) words += "1 ";
  validation.add(words, "1");
  CHECK_FAILS(prepare(recipe, digits(), validation), "line 1", "the beam times");
}

TEST_CASE("a run that never saved a step does not pass its subwords on") {
  const TemporaryFolder folder;
  Recipe recipe = small(5);
  recipe.subwords = 15;
  const Job job = prepare(recipe, digits());
  Trainer trainer(*job.task, job.options);
  write_safetensors(folder / RunFolder::checkpoint_file, trainer.checkpoint());
  CHECK(subwords_of_run(folder.path()).size() == 0);
  trainer.step();
  write_safetensors(folder / RunFolder::checkpoint_file, trainer.checkpoint());
  CHECK(subwords_of_run(folder.path()).size() == 15);
}

TEST_CASE("a checkpoint with impossible counts or bottomless settings is refused") {
  const Job job = prepare(small(5), prose());
  Trainer trainer(*job.task, job.options);
  for (const char* name : {"optimizer_steps", "tokens", "skipped_in_a_row", "output.bias.step"}) {
    for (const Index count : {Index{-1}, Index{INT64_MAX}}) {
      Archive saved = trainer.checkpoint();
      std::ranges::find(saved.tensors, name, &NamedTensor::name)->tensor = tensor<Index>(count);
      CHECK_FAILS(trainer.restore(saved), "cannot resume", name);
    }
  }
  Archive saved = trainer.checkpoint();
  saved.metadata[RunFolder::settings_key] = std::string(100'000, '[');
  CHECK_FAILS(trainer.restore(saved), "nested too deeply");
  CHECK(trainer.steps() == 0);
}

TEST_CASE("the earlier best stays the best when validation gets worse after a restart") {
  const TemporaryFolder folder;
  const double best = run(prepare(small(10), prose()), {folder.path()}).best_loss;
  const std::string model = read_file(folder / RunFolder::model_file);
  Recipe reckless = small(15);
  reckless.lr = 30;
  CHECK(run(prepare(reckless, prose()), {folder.path(), true}).best_loss == best);
  CHECK((read_file(folder / RunFolder::model_file) == model));
}

TEST_CASE("resuming clears what a crash has left") {
  const TemporaryFolder folder;
  run(prepare(small(5), prose()), {folder.path()});
  const fs::path metrics = folder / RunFolder::metrics_file;
  write_file(metrics, read_file(metrics) + "{\"step\":10,\"tokens\":1,\"loss\":1}\n{\"step\":1");
  write_file(folder / "checkpoint.safetensors.1f2e.partial", "half");
  write_file(folder / "notes.partial", "mine");
  run(prepare(small(10), prose()), {folder.path(), true});
  CHECK(count_of(read_file(metrics), "step") == 2);
  CHECK(contents(folder.path()).size() == 5);
}

TEST_CASE("one infinite gradient is skipped, and many in a row end the run") {
  Spoiled once([](Index step) { return step == 1; });
  Trainer trainer(once, {.steps = 3});
  CHECK(trainer.step().mean.defined());
  const Model before = from_archive(to_archive(once.model));
  CHECK_FALSE(trainer.step().mean.defined());
  CHECK(near_state(once.model, before, 0));
  CHECK(trainer.step().mean.defined());
  CHECK_FALSE(near_state(once.model, before, 0));

  Spoiled often([](Index step) { return step % 5 != 0; });
  CHECK(train(often, {.steps = 50}).finished);

  const TemporaryFolder folder;
  Spoiled always([](Index step) { return step >= 20; });
  CHECK_FAILS(train(always, {.steps = 50}, {.folder = folder.path(), .save_every = 20}), "diverged",
              "step 30", "not finite");
  CHECK(near_state(load_model(folder.path()), always.model, 0));
}

TEST_CASE("fine-tuning keeps the meaning of ids, and names the new symbols") {
  const TemporaryFolder folder;
  run(prepare(small(5), prose()), {folder / "text"});
  const CharRnn earlier = load_char_rnn(folder / "text");
  Recipe recipe{.init = folder / "text", .dropout = 0, .batch = 2, .seq_len = 4};
  const Job job = prepare(recipe, repeated("äh the ox!\n", 9));
  CHECK(contains(job.notes.front(), {"lacks 2", "'!' (U+0021)", "'ä' (U+00E4)"}));
  const auto& model = std::get<CharRnn>(job.task->model);
  const Index known = earlier.vocabulary.size();
  REQUIRE(model.vocabulary.size() == known + 2);
  for (Index id = 0; id < known; ++id) CHECK(model.vocabulary[id] == earlier.vocabulary[id]);
  const Tensor ids = unsqueeze(arange(known), 1);
  CHECK(near(slice(model(ids).output, 2, 0, known), earlier(ids).output));
  CHECK_FAILS(prepare(recipe, digits()), "is a char-rnn model");
  recipe.hidden = 7;
  CHECK_FAILS(prepare(recipe, prose()), "--hidden", "--init");

  run(prepare(small(5), digits()), {folder / "pairs"});
  Pairs words;
  for (int i = 0; i < 4; ++i) words.add("3 drei", "3");
  const Job tuning = prepare({.init = folder / "pairs"}, words);
  CHECK(contains(tuning.notes.front(), {"source", "drei"}));
  const auto& tuned = std::get<Seq2Seq>(tuning.task->model);
  const Seq2Seq before = load_seq2seq(folder / "pairs");
  std::vector<std::string> symbols = before.source_vocabulary.symbols();
  symbols.emplace_back("drei");
  CHECK(tuned.source_vocabulary.symbols() == symbols);
  CHECK(tuned.target_vocabulary.symbols() == before.target_vocabulary.symbols());
  CHECK(same(slice(tuned.source_embedding.weight, 0, 0, -1), before.source_embedding.weight));
}

TEST_CASE("too little data is refused with the size needed, or adapted to") {
  CHECK_FAILS(prepare({"reference"}, prose()), "text.txt", "190 characters", "at least 2501");
  CHECK_FAILS(prepare({}, repeated("", 0)), "text.txt is empty");
  CHECK_FAILS(prepare(small(1), prose(), repeated("t", 1)), "validation needs at least 2");
  Pairs pairs;
  pairs.add("a a", "b b");
  pairs.add("a", "");
  pairs.add("", "");
  CHECK_FAILS(prepare(small(1), pairs), "at least 2");
  CHECK_FAILS(prepare(small(1), pairs, Pairs{"empty.tsv"}), "empty.tsv");
  pairs.add("a a", "b b");
  const Job job = prepare(small(2), pairs);
  CHECK(contains(job.notes.front(), {"left out 1", "line 2"}));
  CHECK(run(job, {}).finished);
  CHECK_FAILS(prepare({.preset = "reference", .min_count = 5}, pairs), "--min-count");
}

TEST_CASE("a runaway line gets a batch of its own") {
  Pairs pairs = digits();
  std::string line;
  for (int i = 0; i < 3000; ++i) line += "7 ";
  pairs.add(line, "7");
  CHECK(prepare({.batch = 21}, pairs, digits()).task->steps_per_epoch() == 3);
}

TEST_CASE("a new seq2seq model starts out knowing how common each word is") {
  Pairs pairs;
  for (const char* target : {"a a b", "a b rare"}) pairs.add("x", target);
  const Job job = prepare({.preset = "reference", .embed = 2, .hidden = 2}, pairs, pairs);
  // One more than the uses of <pad>, <unk>, <s>, </s>, a and b.
  CHECK(near(exp(std::get<Seq2Seq>(job.task->model).output.bias) * 14, {1, 2, 1, 3, 4, 3}));
}

TEST_CASE("the reference preset, and the share that is held out") {
  const Job text = prepare({"reference"}, repeated("abcdefghij", 300));
  CHECK(contains(text.notes.back(), {"2850 characters to train on, 150 to validate"}));
  CHECK(contains(describe(text.task->model),
                 {R"({"cell":"lstm","layers":2,"embed":64,"hidden":128,"dropout":0.0})"}));
  Generator generator{1};
  const Job pairs = prepare({"reference"}, reversed_digits(21'000, generator));
  CHECK(contains(pairs.notes.back(), {"20000 pairs to train on, 1000 to validate"}));
  CHECK(pairs.task->steps_per_epoch() == 313);
  CHECK(contains(describe(pairs.task->model),
                 {R"({"cell":"lstm","layers":1,"embed":256,"hidden":256,"bidirectional":true,)"
                  R"("attention":"general","input_feeding":true,"dropout":0.3})"}));
}

}  // namespace
}  // namespace ferry::test
