#include <ferry/cli/commands.h>
#include <ferry/cli/progress.h>
#include <ferry/core/files.h>
#include <ferry/distributed/launch.h>
#include <ferry/models/demo.h>
#include <ferry/models/device_check.h>
#include <ferry/models/evaluate.h>
#include <ferry/models/plot.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <format>
#include <ranges>

namespace ferry::cli {
namespace {

using namespace models;

std::atomic<int> stop_signal = 0;

/// At once, so that a reader of a pipe need not wait, and a full disk is noticed.
void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

/// It is no failure if nobody is listening.
void tell(const std::string& message) { (void)std::fputs((message + '\n').c_str(), stderr); }

/// For what all ranks of a training run have to say.
void tell_once(const std::string& message) {
  if (ranks::is_first()) tell(message);
}

Device start(const Flags& flags, Device (*choose)(std::string_view) = Device::parse) {
  if (flags.threads) set_threads(*flags.threads);
  const Device device = choose(flags.device);
  device.allow_tf32(flags.tf32);
  return device;
}

Recipe recipe_of(const Flags& flags) {
  Recipe recipe = flags.recipe;
  recipe.device = start(flags, ranks::device);
  recipe.seed = flags.seed.value_or(recipe.seed);
  return recipe;
}

std::optional<Text> text_in(const DataFiles& files, const std::string& encoding) {
  if (files.text.empty()) return {};
  return Text(TextFile{files.text, encoding});
}

std::optional<Pairs> pairs_in(const DataFiles& files, const std::string& encoding) {
  if (!files.pairs.empty()) return read_pairs({files.pairs, encoding});
  if (!files.source.empty()) return read_pairs({files.source, encoding}, {files.target, encoding});
  return {};
}

void catch_stop_signals() {
  const auto note = [](int number) { stop_signal = number; };
  for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, note);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) (void)std::signal(SIGHUP, note);  // unless nohup
  // mpirun passes this one on. After the others, it soon kills its ranks.
  if (distributed::Launch::get().launched) (void)std::signal(SIGUSR1, note);
  // Ctrl-C also ends a `tee` that reads the progress, and the run has yet to save.
  (void)std::signal(SIGPIPE, SIG_IGN);
}

/// The one that stopped the run, whichever rank it was sent to.
int agreed_stop_signal() {
  int highest = 0;
  for (const std::string& one : ranks::gather(text_of(stop_signal.load()))) {
    highest = std::max(highest, std::stoi(one));
  }
  return highest;
}

std::string counted(int count, std::string_view thing) {
  return std::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

int run_job(const Job& job, RunOptions run) {
  catch_stop_signals();
  std::ranges::for_each(job.notes, tell_once);
  if (ranks::count() > 1) {
    tell_once(std::format("{} ranks on {}; the first has {}", ranks::count(),
                          counted(ranks::machines(), "machine"), counted(threads(), "thread")));
  }
  run.should_stop = [] { return stop_signal != 0; };
  const RunResult result = [&] {
    ProgressDisplay display;
    run.on_progress = std::ref(display);
    return train(*job.task, job.options, run);
  }();
  if (!result.finished) {
    tell_once(std::format("stopped and saved at step {}; add --resume to go on", result.steps));
    return 128 + agreed_stop_signal();
  }
  tell_once(std::format(
      "finished at step {}{}; the best model, with validation loss {:.4f}{}, is {}", result.steps,
      result.out_of_patience ? ", as validation no longer improves" : "", result.best_loss,
      result.best_bleu ? std::format(" and BLEU {:.2f}", *result.best_bleu) : "",
      (run.folder / RunFolder::model_file).string()));
  return 0;
}

/// JSON has no spelling for infinity.
std::string number(double value) {
  return std::isfinite(value) ? std::format("{}", value) : "null";
}

std::string members(const Surprise& surprise) {
  return std::format(R"("loss":{},"tokens":{})", number(surprise.loss()), surprise.tokens);
}

/// `line_of(i)` is where the i-th of the evaluation's lines is in its file.
void print_evaluation(const Flags& flags, const Evaluation& evaluation,
                      const std::map<std::string, double>& more,
                      const std::function<Index(Index)>& line_of) {
  std::string json = '{' + members(evaluation.total);
  json += R"(,"perplexity":)" + number(std::exp(evaluation.total.loss()));
  for (const auto& [name, value] : more) json += std::format(R"(,"{}":{})", name, number(value));
  if (flags.per_line) {
    json += R"(,"lines":[)";
    for (Index i = 0; i < std::ssize(evaluation.lines); ++i) {
      json += std::format(R"({}{{"line":{},{}}})", i == 0 ? "\n" : ",\n", line_of(i),
                          members(evaluation.lines[i]));
    }
    json += ']';
  }
  print(json + "}\n");
}

/// Explains why a line's translation is poor, if the model lacks most of its words.
bool told_of_unknown_words(const Seq2Seq& model, const Translation& translation) {
  const auto is_unknown = [&model](const std::string& word) {
    return model.source_vocabulary.word_id(word) == unknown_id;
  };
  const auto& words = translation.source;
  if (2 * std::ranges::count_if(words, is_unknown) <= std::ssize(words)) return false;
  tell(std::format(
      "line {}: the model lacks most of these {}, such as '{}'{}", translation.line,
      model.subwords ? "characters" : "words", *std::ranges::find_if(words, is_unknown),
      model.subwords ? ""
                     : "; case and the spaces around punctuation must be as in its training data"));
  return true;
}

}  // namespace

int demo(const Flags& flags) {
  const Recipe recipe = recipe_of(flags);
  tell_once(text_of("Training seq2seq on ", recipe.device, " to reverse strings of digits."));
  const auto [unseen, answers, right] = [&] {
    ProgressDisplay display;
    return run_demo(recipe.seed, recipe.device, {.on_progress = std::ref(display)});
  }();
  if (!ranks::is_first()) return 0;
  constexpr Index shown = 8;
  for (Index i = 0; i < shown; ++i) {
    const bool correct = split_words(answers[i]) == unseen.target.spell(i);
    const std::string question(std::from_range,
                               unseen.source.spell(i) | std::views::join_with(' '));
    print(std::format("{:>20}  ->  {}{}\n", question, answers[i], correct ? "" : "  (wrong)"));
  }
  print(std::format("{:.1f}% of {} unseen strings were reversed exactly right.\n",
                    100 * static_cast<double>(right) / static_cast<double>(unseen.size()),
                    unseen.size()));
  return 0;
}

int train_char_rnn(const Flags& flags) {
  const Recipe recipe = recipe_of(flags);
  Text text = text_in(flags.data, flags.encoding).value();
  return run_job(prepare(recipe, std::move(text), text_in(flags.valid, flags.encoding)), flags.run);
}

int train_seq2seq(const Flags& flags) {
  Recipe recipe = recipe_of(flags);
  const bool reads_run = flags.run.resume && ranks::is_first();
  const Subwords saved = reads_run ? subwords_of_run(flags.run.folder) : Subwords();
  if (const std::string bytes = ranks::broadcast(saved.serialized()); !bytes.empty()) {
    recipe.learned_subwords = Subwords(bytes);
  }
  Pairs pairs = pairs_in(flags.data, flags.encoding).value();
  return run_job(prepare(recipe, std::move(pairs), pairs_in(flags.valid, flags.encoding)),
                 flags.run);
}

int sample(const Flags& flags) {
  const Device device = start(flags);
  CharRnn model = load_char_rnn(flags.model);
  SampleRequest request = flags.sample;
  request.prime = LineReader::of(request.prime, "the prime", flags.encoding).rest();
  if (flags.seed) manual_seed(*flags.seed);
  sample_text(model.to(device), request, default_generator(), print);
  if (::isatty(STDOUT_FILENO) != 0) tell("");  // the shell's prompt gets a line of its own
  return 0;
}

int translate(const Flags& flags) {
  const Device device = start(flags);
  LineReader input = flags.data.source.empty() ? LineReader::standard_input(flags.encoding)
                                               : LineReader({flags.data.source, flags.encoding});
  Seq2Seq model = load_seq2seq(flags.model);
  TranslateOptions options = flags.translate;
  options.search.attention = !flags.plot.empty();
  if (options.search.attention) make_folder(flags.plot);

  bool told = false;
  models::translate(model.to(device), input, options, [&](const Translation& translation) {
    told = told || told_of_unknown_words(model, translation);
    if (options.search.attention && !translation.source.empty()) {
      write_file(std::format("{}/{}.svg", flags.plot, translation.line),
                 attention_plot(model, translation));
    }
    std::string text;
    for (const Hypothesis& one :
         translation.hypotheses | std::views::take(flags.n_best.value_or(1))) {
      if (flags.n_best) text += std::format("{}\t{:.6f}\t", translation.line, one.score);
      text += spell(model, one) + '\n';
    }
    print(text);
  });
  return 0;
}

int eval(const Flags& flags) {
  const Device device = start(flags);
  if (!flags.data.text.empty()) {
    CharRnn model = load_char_rnn(flags.model);
    print_evaluation(flags, evaluate(model.to(device), *text_in(flags.data, flags.encoding)), {},
                     [](Index i) { return i + 1; });
    return 0;
  }
  Seq2Seq model = load_seq2seq(flags.model);
  const Pairs pairs = pairs_in(flags.data, flags.encoding).value();
  const Evaluation evaluation = evaluate(model.to(device), pairs);
  const Pairs symbols = model.split(pairs);
  std::map<std::string, double> more{
      {"source_unknown", unknown_share(symbols.source, model.source_vocabulary)},
      {"target_unknown", unknown_share(symbols.target, model.target_vocabulary)}};
  if (flags.bleu) {
    more["bleu"] = bleu(models::translate(model, pairs.source, flags.translate), pairs.target);
  }
  print_evaluation(flags, evaluation, more, [&](Index i) { return pairs.lines[i]; });
  return 0;
}

int info(const Flags& flags) {
  print(describe(load_model(flags.model)) + '\n');
  return 0;
}

int devices(const Flags& flags) {
  Index faults = 0;
  for (const Device device : Device::all()) {
    print(std::format("{:<8}{}{}\n", device.name(), device.description(),
                      device == Device::best() ? " (auto)" : ""));
    if (!flags.check || device.is_host()) continue;
    for (const auto check : {check_device, check_models}) {
      for (const auto& [subject, fault] : check(device)) {
        print(std::format("  {:<22}{}\n", subject, fault.empty() ? "ok" : "FAILED: " + fault));
        faults += fault.empty() ? 0 : 1;
      }
    }
  }
  try {
    Device::cuda();
  } catch (const DeviceAbsent& error) {
    tell(error.what());
  } catch (const Error& error) {
    if (flags.check) throw;
    tell(error.what());
  }
  if (faults > 0) fail(faults, " of the comparisons with the CPU failed");
  return 0;
}

}  // namespace ferry::cli
