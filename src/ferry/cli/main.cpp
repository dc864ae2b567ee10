// The flags of `ferry`. docs/commands.md describes them.
#include <ferry/cli/commands.h>
#include <ferry/core/limits.h>
#include <ferry/distributed/launch.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <iostream>
#include <set>
#include <sstream>

namespace ferry::cli {
namespace {

constexpr int failure = 1;
constexpr int wrong_usage = 2;
constexpr Index largest = 1'000'000'000'000;

/// A decimal number from `low` to `high`. Left to itself, CLI11 would read 010 as 8, and take NaN.
template <class T>
CLI::Validator within(T low, T high, const std::string& wanted) {
  return {[=](std::string& text) {
            T value{};
            const char* end = text.data() + text.size();
            const auto [stop, error] = std::from_chars(text.data(), end, value);
            if (error != std::errc() || stop != end || !(value >= low && value <= high)) {
              return "must be " + wanted + ", not " + text;
            }
            if constexpr (std::integral<T>) text = std::to_string(value);
            return std::string();
          },
          ""};
}

CLI::Option* add_count(CLI::App& app, const std::string& name, auto& value, const std::string& help,
                       Index low = 1, Index high = largest) {
  const std::string wanted = high == largest ? text_of("a whole number of at least ", low)
                                             : text_of("a whole number from ", low, " to ", high);
  return app.add_option(name, value, help)->type_name("N")->transform(within(low, high, wanted));
}

CLI::Option* add_real(CLI::App& app, const std::string& name, auto& value, const std::string& help,
                      double low = 0, double high = std::numeric_limits<double>::max(),
                      const std::string& wanted = "a number of at least 0") {
  return app.add_option(name, value, help)->type_name("X")->check(within(low, high, wanted));
}

void add_share(CLI::App& app, const std::string& name, auto& value, const std::string& help) {
  add_real(app, name, value, help, 0, 1, "from 0 to 1");
}

void add_share_below_one(CLI::App& app, const std::string& name, auto& value,
                         const std::string& help) {
  add_real(app, name, value, help, 0, std::nextafter(1.0, 0), "at least 0 and below 1");
}

CLI::Option* add_path(CLI::App& app, const std::string& name, auto& value, const std::string& help,
                      const std::string& kind = "FILE") {
  const auto not_empty = [](const std::string& path) { return path.empty() ? "is empty" : ""; };
  return app.add_option(name, value, help)->type_name(kind)->check(not_empty);
}

template <class T>
void add_choice(CLI::App& app, const std::string& name, std::optional<T>& value,
                const std::map<std::string, T>& choices, const std::string& help) {
  const auto names = choices | std::views::keys;
  app.add_option_function<std::string>(
         name, [&](const std::string& chosen) { value = choices.at(chosen); }, help)
      ->type_name("")
      ->check(CLI::IsMember(std::vector(names.begin(), names.end())));
}

void add_switch(CLI::App& app, const std::string& name, std::optional<bool>& value,
                const std::string& help) {
  app.add_flag_function(
         "--" + name + ",!--no-" + name, [&](std::int64_t votes) { value = votes > 0; }, help)
      ->check(CLI::TypeValidator<bool>(""))
      ->take_last();
}

/// Left to itself, CLI11 would also see a comment within quotation marks.
std::vector<CLI::ConfigItem> read_toml(const std::string& path) {
  std::stringstream text;
  char open = 0;  // a quotation mark, or the start of a comment
  for (const char c : models::LineReader({path}).rest()) {
    if (c == '\n' || (c == open && c != '#')) {
      open = 0;
    } else if (open == 0 && (c == '"' || c == '\'' || c == '#')) {
      open = c;
    }
    if (open != '#') text << c;
  }
  return CLI::ConfigTOML().comment('\0')->from_config(text);
}

/// CLI11 2.1 reads a config file only for the program as a whole, not for one command. This flag
/// must come first, so that the others see their values.
void add_config(CLI::App& app) {
  const auto read = [&app](const std::string& path) {
    std::set<const CLI::Option*> seen;
    for (const CLI::ConfigItem& item : read_toml(path)) {
      if (item.name == "++" || item.name == "--") continue;  // the edges of a section
      std::string name = item.fullname();
      std::ranges::replace(name, '_', '-');
      CLI::Option* option = app.get_option_no_throw("--" + name);
      if (option == nullptr || name == "config" || name == "help") {
        throw CLI::ConfigError(path + ": '" + item.fullname() +
                               "' is not a setting; write lines such as: hidden = 256");
      }
      if (!seen.insert(option).second || item.inputs.size() != 1) {
        throw CLI::ConfigError(path + ": '" + item.fullname() + "' must have exactly one value");
      }
      if (!option->empty()) continue;
      const bool is_flag = option->get_expected_min() == 0;
      option->add_result(is_flag ? option->get_flag_value(name, item.inputs[0]) : item.inputs[0]);
    }
  };
  app.add_option_function<std::string>("--config", read, "TOML with any of these flags")
      ->type_name("FILE");
}

void add_common(CLI::App& app, Flags& flags) {
  app.add_option("--device", flags.device, "auto, cpu, cuda[:N] or sim")->type_name("NAME");
  app.add_flag("--tf32", flags.tf32, "Let a GPU multiply faster, with about three digits");
  add_count(app, "--threads", flags.threads, "CPU threads (default: all cores)", 1,
            limits::threads);
  app.add_option("--seed", flags.seed, "Seed of all randomness")
      ->type_name("N")
      ->transform(within<std::uint64_t>(0, UINT64_MAX, "a whole number of at least 0"));
  app.add_option("--encoding", flags.encoding, "Of the text that is read (default: UTF-8)")
      ->type_name("NAME");
}

void add_pair_files(CLI::App& app, DataFiles& files, const std::string& prefix,
                    const std::string& use) {
  auto* source = add_path(app, prefix + "source", files.source, "Sentences to " + use);
  auto* target = add_path(app, prefix + "target", files.target, "Their translations, line by line");
  source->needs(target);
  target->needs(source);
  add_path(app, prefix + "pairs", files.pairs, "Or both, with a tab between them")
      ->excludes(source, target);
}

const std::map<std::string, models::Criterion>& criterion_names() {
  static const std::map<std::string, models::Criterion> names{{"loss", models::Criterion::loss},
                                                              {"bleu", models::Criterion::bleu}};
  return names;
}

CLI::Option* add_valid_fraction(CLI::App& app, Flags& flags) {
  return add_real(app, "--valid-fraction", flags.recipe.valid_fraction,
                  "Or the share of the data to hold out", std::numeric_limits<double>::min(),
                  std::nextafter(1.0, 0), "above 0 and below 1");
}

template <class Preset>
void add_training(CLI::App& app, Flags& flags, const std::vector<Preset>& presets) {
  const auto names = presets | std::views::transform(&Preset::name);
  models::Recipe& recipe = flags.recipe;
  add_path(app, "--out", flags.run.folder, "Folder for the model, checkpoint and curves", "DIR")
      ->required();
  app.add_flag("--resume", flags.run.resume, "Go on with the run in --out, exactly");
  add_path(app, "--init", recipe.init, "Fine-tune this model", "MODEL");
  app.add_option("--preset", recipe.preset,
                 "Where unset flags come from (default: " + names[0] + ")")
      ->type_name("")
      ->check(CLI::IsMember(std::vector(names.begin(), names.end())));
  add_choice(app, "--cell", recipe.cell, models::cell_names(), "Kind of recurrent layer");
  add_count(app, "--layers", recipe.layers, "Recurrent layers", 1, limits::layers);
  add_count(app, "--embed", recipe.embed, "Width of a symbol's vector", 1, limits::width);
  add_count(app, "--hidden", recipe.hidden, "Width of a layer", 1, limits::width);
  add_share_below_one(app, "--dropout", recipe.dropout, "Share of values to drop");
  add_share_below_one(app, "--embed-dropout", recipe.embed_dropout, "The same for embeddings");
  add_count(app, "--batch", recipe.batch, "Sequences in a batch", 1, limits::batch);
  add_count(app, "--accumulate", recipe.accumulate, "Batches in an update");
  add_real(app, "--lr", recipe.lr, "Adam's learning rate");
  add_count(app, "--warmup", recipe.warmup, "First updates, over which the rate rises", 0);
  add_share(app, "--decay", recipe.decay, "Last share of the epochs, over which it falls to 0");
  add_real(app, "--weight-decay", recipe.weight_decay, "AdamW's weight decay");
  add_share_below_one(app, "--average", recipe.average,
                      "Keep a moving average of the weights with this decay; 0 for none");
  add_real(app, "--clip", recipe.clip, "Limit on the gradient's norm; 0 for none");
  add_count(app, "--epochs", recipe.epochs, "Passes over the data");
  add_count(app, "--steps", recipe.steps, "End after this many updates");
  add_count(app, "--patience", recipe.patience,
            "End this many validations after the best; 0 for never", 0);
  add_count(app, "--save-every", flags.run.save_every,
            "Steps between validating and saving (default: one epoch)");
}

void add_search(CLI::App& app, Flags& flags) {
  add_count(app, "--beam", flags.translate.search.beam, "Hypotheses to keep", 1, limits::beam)
      ->capture_default_str();
  add_real(app, "--length-penalty", flags.translate.search.length_penalty,
           "Power of the length that divides a score; more gives longer results", 0,
           limits::length_penalty, text_of("from 0 to ", limits::length_penalty))
      ->capture_default_str();
  add_count(app, "--batch", flags.translate.batch, "Sentences to translate at once")
      ->capture_default_str();
}

class Program {
 public:
  Program() {
    app_.set_version_flag("--version", "ferry " FERRY_VERSION);
    app_.require_subcommand(0, 1);
    add_common(command(app_, "demo", "Learn to reverse digits, in seconds", demo), flags_);
    CLI::App& train = *app_.add_subcommand("train", "Train a model")->require_subcommand(0, 1);
    define_char_rnn(command(train, "char-rnn", "A model that writes text", train_char_rnn));
    define_seq2seq(command(train, "seq2seq", "A model that translates", train_seq2seq));
    define_sample(model_command("sample", "Write text with a char-rnn model", sample));
    define_translate(model_command("translate", "Translate with a seq2seq model", translate));
    define_eval(model_command("eval", "Score a model on given text", eval));
    model_command("info", "Describe a model", info);
    command(app_, "devices", "List the devices", devices)
        .add_flag("--check", flags_.check, "Compare each one with the CPU");
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      return act();
    } catch (const CLI::Success& request) {
      return is_repeat() ? 0 : app_.exit(request);
    } catch (const CLI::ParseError& error) {
      with_other_ranks_ = launch_.same_everywhere;
      return complain(text_of(error.what(), " (see --help)"), wrong_usage);
    } catch (const std::bad_alloc&) {
      return complain("out of memory", failure);
    } catch (const std::exception& error) {
      return complain(error.what(), failure);
    }
  }

 private:
  using Action = int (*)(const Flags&);

  /// Whether mpirun has given the first rank this very command.
  bool is_repeat() const { return launch_.same_everywhere && launch_.rank > 0; }

  int act() {
    const auto chosen =
        std::ranges::find_if(actions_, [](auto& one) { return one.first->parsed(); });
    if (chosen == actions_.end()) {
      if (is_repeat()) return 0;
      std::cerr << app_.help();
      return wrong_usage;
    }
    const Action action = chosen->second;
    with_other_ranks_ = action == train_char_rnn || action == train_seq2seq || action == demo;
    if (with_other_ranks_) {
      ranks::barrier();  // joining shares out the cores, which --threads then overrides
    } else if (is_repeat()) {
      return 0;
    } else if (launch_.same_everywhere) {
      distributed::take_cores(std::array{distributed::own_cores()});
    }
    return action(flags_);
  }

  int complain(const std::string& message, int status) const {
    if (const auto text = with_other_ranks_ ? ranks::give_up(message) : message) {
      std::cerr << "ferry: " + *text + '\n';
    }
    return status;
  }

  CLI::App& command(CLI::App& parent, const std::string& name, const std::string& help,
                    Action action) {
    return *actions_.emplace_back(parent.add_subcommand(name, help), action).first;
  }

  CLI::App& model_command(const std::string& name, const std::string& help, Action action) {
    CLI::App& app = command(app_, name, help, action);
    add_path(app, "MODEL", flags_.model, "A model file or a training folder", "")->required();
    return app;
  }

  void define_char_rnn(CLI::App& app) {
    add_config(app);
    add_path(app, "--text", flags_.data.text, "Text to train on")->required();
    add_path(app, "--valid", flags_.valid.text, "Text to validate on (default: the last 5%)");
    add_valid_fraction(app, flags_)->excludes("--valid");
    add_training(app, flags_, models::text_presets());
    add_share_below_one(app, "--weight-dropout", flags_.recipe.weight_dropout,
                        "Share of the recurrent weights to drop");
    add_count(app, "--seq-len", flags_.recipe.seq_len, "Characters that a gradient reaches back", 1,
              limits::seq_len);
    add_common(app, flags_);
  }

  void define_seq2seq(CLI::App& app) {
    models::Recipe& recipe = flags_.recipe;
    add_config(app);
    add_pair_files(app, flags_.data, "--", "train on");
    add_pair_files(app, flags_.valid, "--valid-", "validate on (default: 5% of the above)");
    add_valid_fraction(app, flags_)->excludes("--valid-source", "--valid-pairs");
    add_training(app, flags_, models::pair_presets());
    add_choice(app, "--decoder", recipe.decoder, models::decoder_names(), "Kind of decoder");
    add_choice(app, "--attention", recipe.attention, models::attention_names(), "Kind of score");
    add_switch(app, "bidirectional", recipe.bidirectional, "Read the source both ways");
    add_switch(app, "wide-encoder", recipe.wide_encoder, "Give each way all of --hidden");
    add_switch(app, "input-feeding", recipe.input_feeding, "Feed the decoder its last result");
    add_switch(app, "layer-norm", recipe.layer_norm,
               "Normalize the encoder's and decoder's output");
    add_choice(app, "--tie", recipe.tie, models::tie_names(), "What shares the target embedding");
    add_share_below_one(app, "--context-dropout", recipe.context_dropout,
                        "Share of the encoder's output to drop");
    add_share_below_one(app, "--label-smoothing", recipe.label_smoothing,
                        "Share of each target to spread over all symbols");
    add_share(app, "--teacher-forcing", recipe.teacher_forcing,
              "Share of batches in which the decoder reads the true words");
    add_switch(app, "valid-bleu", recipe.valid_bleu, "Measure BLEU when validating");
    add_count(app, "--valid-beam", recipe.valid_beam, "The beam for that", 1, limits::beam);
    add_choice(app, "--keep-best", recipe.keep_best, criterion_names(),
               "What makes a model the best");
    add_count(app, "--subwords", recipe.subwords, "Pieces of words to learn; 0 for whole words", 0,
              limits::subwords);
    add_count(app, "--min-count", recipe.min_count,
              "Rarer words are read as <unk>, and rarer subwords are split");
    add_count(app, "--max-tokens", recipe.max_tokens, "Tokens in a batch, padding included");
    add_common(app, flags_);
    app.callback([this] {
      if (flags_.data.pairs.empty() && flags_.data.source.empty()) {
        throw CLI::RequiredError("--pairs, or --source with --target,");
      }
    });
  }

  void define_sample(CLI::App& app) {
    auto& [prime, length, choice] = flags_.sample;
    app.add_option("--prime", prime, "Text to go on from");
    add_count(app, "--length", length, "Characters to write", 0)->capture_default_str();
    add_real(app, "--temperature", choice.temperature, "Lower is safer; 0 takes the likeliest")
        ->capture_default_str();
    add_count(app, "--top-k", choice.top_k, "Draw among this many of the likeliest", 0);
    add_real(app, "--top-p", choice.top_p, "Draw among the likeliest that add up to this",
             std::nextafter(0.0, 1), 1, "above 0 and at most 1");
    add_common(app, flags_);
  }

  void define_translate(CLI::App& app) {
    add_path(app, "--source", flags_.data.source, "A sentence a line (default: standard input)");
    add_search(app, flags_);
    add_count(app, "--n-best", flags_.n_best, "Print the N best, as: line, score, text");
    add_path(app, "--plot", flags_.plot, "Draw each line's attention as DIR/LINE.svg", "DIR");
    add_common(app, flags_);
    app.callback([this] {
      if (flags_.n_best > flags_.translate.search.beam) {
        throw CLI::ValidationError("--n-best", "cannot be more than --beam");
      }
    });
  }

  void define_eval(CLI::App& app) {
    add_pair_files(app, flags_.data, "--", "score a seq2seq model on");
    app.add_flag("--bleu", flags_.bleu, "Translate too, and give BLEU");
    add_search(app, flags_);
    add_path(app, "--text", flags_.data.text, "Text to score a char-rnn model on")
        ->excludes("--pairs", "--source", "--bleu");
    app.add_flag("--per-line", flags_.per_line, "Give each line's loss too");
    add_common(app, flags_);
    app.callback([&data = flags_.data] {
      if (data.text.empty() && data.pairs.empty() && data.source.empty()) {
        throw CLI::RequiredError("--text, --pairs, or --source with --target,");
      }
    });
  }

  CLI::App app_{"Trains and runs sequence models.", "ferry"};
  Flags flags_;
  const distributed::Launch& launch_ = distributed::Launch::get();
  bool with_other_ranks_ = false;
  std::vector<std::pair<CLI::App*, Action>> actions_;
};

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) {
  (void)std::signal(SIGXFSZ, SIG_IGN);  // a file over its quota is then an error like a full disk
  try {
    return ferry::cli::Program().run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "ferry: " << error.what() << '\n';
    return ferry::cli::failure;
  }
}
