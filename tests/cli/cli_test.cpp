// The real programs, run from a shell.
#include <ferry/core/files.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "support.h"

namespace ferry::test {
namespace {

using Json = nlohmann::json;

struct Outcome {
  int status;
  std::string out, err;

  Json json() const { return Json::parse(out); }
};

/// A folder with a little data, in which commands run under an ASCII locale.
class Shell {
 public:
  Shell() {
    std::string text;
    std::string pairs;
    for (int i = 0; i < 30; ++i) {
      text += "grün ist das 中 😀\n";
      pairs += i % 2 == 0 ? "ein <b> hund\ta dog\n" : "eine katze\ta <i> cat\n";
    }
    write("text.txt", text);
    write("pairs.tsv", pairs);
  }

  /// $CHAR and $PAIRS train tiny models, and `await FILE` waits for a file to appear.
  Outcome run(const std::string& script) const {
    write("script.sh", R"(
      export LC_ALL=C PATH=")" FERRY_PROGRAMS R"(:$PATH"
      tiny="--preset reference --embed 6 --hidden 8 --batch 4 --dropout 0.1 --lr 0.03"
      CHAR="ferry train char-rnn --text text.txt --seq-len 8 $tiny"
      PAIRS="ferry train seq2seq --pairs pairs.tsv $tiny"
      await() { for _ in $(seq 6000); do [ -s "$1" ] && return; sleep 0.01; done; return 1; }
    )" + script);
    const std::string command =
        text_of("cd '", folder_.path().string(), "' && bash script.sh </dev/null >out 2>err");
    const int status = std::system(command.c_str());
    return {WEXITSTATUS(status), read("out"), read("err")};
  }

  Outcome succeeds(const std::string& script) const {
    const Outcome outcome = run("set -e; " + script);
    INFO(script, "\n", outcome.err);
    REQUIRE(outcome.status == 0);
    return outcome;
  }

  /// Whether the command ends with that status, no results and one line that has the words.
  Verdict refuses(int status, const std::string& command,
                  std::initializer_list<std::string_view> words) const {
    const Outcome outcome = run(command);
    if (outcome.status != status || !outcome.out.empty() ||
        std::ranges::count(outcome.err, '\n') != 1) {
      return {text_of("status ", outcome.status, ": ", outcome.out, outcome.err)};
    }
    return contains(outcome.err, words);
  }

  std::string read(const std::string& name) const { return read_file(folder_ / name); }
  void write(const std::string& name, std::string_view bytes) const {
    write_file(folder_ / name, bytes);
  }

 private:
  TemporaryFolder folder_;
};

TEST_CASE("train, info, eval and sample with char-rnn") {
  const Shell shell;
  CHECK(shell.succeeds("$CHAR --valid text.txt --cell gru --epochs 6 --out run").out.empty());
  const Json info = shell.succeeds("ferry info run/model.safetensors").json();
  CHECK(info["model"] == "char-rnn");
  CHECK(shell.succeeds("ferry info <(cat run/model.safetensors)").json() == info);
  CHECK(info["config"]["cell"] == "gru");
  CHECK(info["parameters"] == 13 * 6 + 24 * (6 + 8 + 2) + 24 * (8 + 8 + 2) + 13 * 9);

  const Json last = shell.succeeds("tail -n 1 run/metrics.jsonl").json();
  const Json score = shell.succeeds("ferry eval run --text text.txt --per-line").json();
  CHECK(score["tokens"] == 30 * 17 - 1);
  CHECK(score["loss"] == last["valid_loss"]);
  CHECK(score["loss"] < 1);
  CHECK(score["lines"].size() == 30);
  const Json on_sim = shell.succeeds("ferry eval run --text text.txt --device sim").json();
  CHECK(on_sim["loss"].get<double>() == doctest::Approx(score["loss"].get<double>()));

  CHECK(shell.succeeds("ferry sample run --prime '中 😀' --length 0").out == "中 😀");
  CHECK(shell.succeeds(R"(ferry sample run --prime $'gr\xfc' --encoding latin1 --length 0)").out ==
        "grü");
  const std::string seeded = "ferry sample run --temperature 3 --seed ";
  CHECK(shell.succeeds(seeded + "010").out == shell.succeeds(seeded + "10").out);
  CHECK(shell.succeeds("ferry sample run").out != shell.succeeds("ferry sample run").out);
  CHECK(shell.succeeds("ferry sample run --top-k 1").out ==
        shell.succeeds("ferry sample run --top-p 0.001").out);
  CHECK(shell.refuses(1, "ferry sample run --prime ß", {"'ß'"}));
  CHECK(shell.refuses(1, "ferry sample run >/dev/full", {"standard output"}));
  CHECK(shell.refuses(1, "ferry translate run", {"char-rnn", "seq2seq"}));
  CHECK(shell.refuses(1, "head -c 999 run/model.safetensors >cut; ferry info cut", {"cut short"}));
}

// These files stand for users' own. They must never be made anew.
TEST_CASE("models and checkpoints of format 1 open, and their runs go on") {
  const Shell shell;
  const auto loss_is = [&](const std::string& arguments, double expected) {
    return near(std::vector{shell.succeeds("ferry eval " + arguments).json()["loss"].get<double>()},
                std::vector{expected}, 1e-4);
  };
  shell.succeeds("cp -r '" FERRY_FORMAT_1 "'/* .");
  CHECK(loss_is("char-rnn --text text.txt", 2.017424));
  CHECK(loss_is("seq2seq --pairs pairs.tsv", 0.204282));
  shell.succeeds(
      "$CHAR --steps 25 --resume --out char-rnn; $PAIRS --steps 25 --resume --out seq2seq");
  CHECK(loss_is("char-rnn/checkpoint.safetensors --text text.txt", 1.704221));
  CHECK(loss_is("seq2seq/checkpoint.safetensors --pairs pairs.tsv", 0.115651));
}

TEST_CASE("train, eval and translate with seq2seq") {
  const Shell shell;
  shell.succeeds(R"(
    $PAIRS --epochs 20 --attention additive --no-bidirectional --subwords 0 --out run
    cut -f1 pairs.tsv >de; cut -f2 pairs.tsv >en)");
  const Json config = shell.succeeds("ferry info run").json()["config"];
  CHECK(config["attention"] == "additive");
  CHECK(config["bidirectional"] == false);
  CHECK(config["input_feeding"] == true);

  CHECK(shell.succeeds("ferry translate run --beam 1 --source de").out == shell.read("en"));
  const Json score = shell.succeeds("ferry eval run --pairs pairs.tsv --bleu --per-line").json();
  CHECK(score == shell.succeeds("ferry eval run --source de --target en --bleu --per-line").json());
  CHECK(score["tokens"] == 15 * 7);
  CHECK(score["bleu"].is_number());
  CHECK(score["source_unknown"] == 0);
  CHECK(shell.succeeds("ferry eval run --source en --target de").json()["target_unknown"] == 1);
  CHECK(shell.succeeds("ferry translate run --source de").err.empty());
  CHECK(contains(shell.succeeds("echo Ein Hund. | ferry translate run").err, {"line 1", "'Ein'"}));

  shell.write("in", "ein <b> hund\r\n\r\neine katze");
  CHECK(shell.succeeds("ferry translate run --beam 1 --plot maps <in").out ==
        "a dog\n\na <i> cat\n");
  CHECK(contains(shell.read("maps/1.svg"), {"&lt;b&gt;"}));
  CHECK(contains(shell.read("maps/3.svg"), {"&lt;i&gt;"}));
  const std::string ranked = shell.succeeds("ferry translate run --n-best 2 <in").out;
  CHECK(std::ranges::count(ranked, '\n') == 5);
  CHECK(ranked.starts_with("1\t-"));
  CHECK(-std::stod(ranked.substr(2)) ==
        doctest::Approx(score["lines"][0]["loss"].get<double>()).epsilon(1e-4));

  // The second line is sent only once the first has been answered.
  CHECK(shell
            .succeeds(R"({ echo eine katze; await answers && echo eine katze; } |
                         ferry translate run --beam 1 >answers; cat answers)")
            .out == "a <i> cat\na <i> cat\n");
  const Outcome broken = shell.run(R"(printf 'eine katze\n\xff\n' | ferry translate run --beam 1)");
  CHECK(broken.status == 1);
  CHECK(broken.out == "a <i> cat\n");
  CHECK(contains(broken.err, {"standard input, line 2"}));
}

TEST_CASE("raw text goes in and out of a model with subwords") {
  const Shell shell;
  const Outcome training = shell.succeeds(R"(
    for _ in $(seq 15); do printf 'Ein <b>Hund!\tA dog, at last!\nEine Katze.\tA cat & no dog.\n'; done >pairs.tsv
    $PAIRS --subwords 50 --decoder conditional --wide-encoder --layer-norm --tie output \
      --embed-dropout 0 --context-dropout 0.1 --label-smoothing 0.05 --warmup 5 --decay 0.3 \
      --weight-decay 0.01 --average 0.9 --keep-best bleu --valid-beam 2 --valid-fraction 0.2 \
      --teacher-forcing 0.9 --accumulate 2 --epochs 300 --patience 3 --save-every 40 --out run)");
  CHECK(contains(training.err, {"6 to validate", "BLEU 100.00 (best)"}));
  CHECK(shell.succeeds("tail -n 1 run/metrics.jsonl").json()["valid_bleu"] > 99.9);
  const Json info = shell.succeeds("ferry info run").json();
  CHECK(info["subwords"] == 50);
  CHECK(info["config"]["decoder"] == "conditional");
  CHECK(info["config"]["embed_dropout"] == 0);

  CHECK(shell.succeeds("echo 'Eine  Katze.' | ferry translate run --beam 1 --plot maps").out ==
        "A cat & no dog.\n");
  CHECK(contains(shell.read("maps/1.svg"), {"▁cat"}));
  CHECK(contains(shell.succeeds("echo 中文字 | ferry translate run").err, {"characters", "'中'"}));
  const Json line =
      shell.succeeds("ferry eval run --pairs pairs.tsv --per-line").json()["lines"][0];
  // The beam that validation had: in a wider one, short hypotheses may end the search sooner.
  const std::string ranked =
      shell
          .succeeds(
              "echo 'Ein <b>Hund!' | ferry translate run --beam 2 --n-best 2 --length-penalty 0")
          .out;
  CHECK(contains(ranked, {"\tA dog, at last!\n1\t"}));
  CHECK(-std::stod(ranked.substr(2)) ==
        doctest::Approx(line["loss"].get<double>() * line["tokens"].get<double>()).epsilon(1e-4));
}

TEST_CASE("flags override a config file, which overrides the preset") {
  const Shell shell;
  shell.write(
      "c.toml",
      "\uFEFF# tiny\r\npairs = \"pairs.tsv\"\r\nhidden = 4\r\nembed = 5\r\ncell = \"rnn\"\r\n"
      "input_feeding = false\r\nno-bidirectional = true\r\nmax-tokens = 30\r\nsteps = 1");
  const Json info = shell
                        .succeeds(
                            "ferry train seq2seq --embed 3 --config c.toml --preset reference "
                            "--out run; ferry info run")
                        .json();
  CHECK(info["config"] == Json{{"cell", "rnn"},
                               {"layers", 1},
                               {"embed", 3},
                               {"hidden", 4},
                               {"bidirectional", false},
                               {"attention", "general"},
                               {"input_feeding", false},
                               {"dropout", 0.3}});
  CHECK(shell.refuses(2, "echo 'hiden = 4' >c; $CHAR --out x --config c", {"hiden"}));
  CHECK(shell.refuses(2, "echo 'layers = 0' >c; $CHAR --out x --config c", {"--layers"}));
  CHECK(shell.refuses(1, "$CHAR --out x --config missing", {"missing"}));
  CHECK(shell.refuses(2, "echo 'layer-norm = maybe' >c; $PAIRS --out x --config c",
                      {"--layer-norm", "maybe"}));
  shell.write("c", "steps = 1\nlayers = 1\nsteps = 2\n");
  CHECK(shell.refuses(2, "$CHAR --out x --config c", {"'steps'", "one value"}));
  shell.write("c", "out = \"run#2\" # it's the \"second\"\nsteps = 1 # # one\n");
  shell.succeeds("$CHAR --config c; ferry info 'run#2'");
}

TEST_CASE("wrong usage is status 2, and a failure status 1, each with one message") {
  const Shell shell;
  CHECK(shell.run("ferry").status == 2);
  CHECK(contains(shell.run("ferry train").err, {"char-rnn", "seq2seq"}));
  CHECK(contains(shell.succeeds("ferry train seq2seq --help").out, {"--max-tokens"}));
  CHECK(shell.refuses(2, "ferry dance", {"dance"}));
  CHECK(shell.refuses(2, "$CHAR", {"--out"}));
  CHECK(shell.refuses(2, "$CHAR --out ''", {"--out"}));
  CHECK(shell.refuses(2, "$CHAR --out x --layers -1", {"--layers", "-1"}));
  CHECK(shell.refuses(2, "$CHAR --out x --clip nan", {"--clip"}));
  CHECK(shell.refuses(2, "$CHAR --out x --cell foo", {"lstm"}));
  CHECK(shell.refuses(2, "$CHAR --out x --attention dot", {"--attention"}));
  CHECK(shell.refuses(2, "$PAIRS --out x --subwords -1", {"subwords"}));
  CHECK(shell.refuses(2, "ferry train char-rnn --text t --out x --preset luong", {"awd"}));
  CHECK(shell.refuses(2, "$CHAR --out x --valid text.txt --valid-fraction 0.1", {"excludes"}));
  CHECK(shell.refuses(2, "ferry train seq2seq --out x", {"--pairs"}));
  CHECK(shell.refuses(2, "ferry train seq2seq --out x --source text.txt", {"--target"}));
  CHECK(shell.refuses(2, "ferry eval model", {"--text"}));
  CHECK(shell.refuses(2, "ferry translate model --n-best 6", {"--beam"}));
  CHECK(shell.refuses(1, "ferry info missing", {"missing"}));
  CHECK(shell.refuses(1, "ferry info text.txt", {"not a safetensors file"}));
  CHECK(shell.refuses(1, "ferry train char-rnn --preset reference --text text.txt --out x",
                      {"2501"}));
  CHECK(shell.refuses(1, "ferry train seq2seq --pairs text.txt --out x", {"text.txt, line 1"}));
  CHECK(shell.refuses(1, "$CHAR --out x --device cuda:99", {"cuda:99 cannot be used: "}));
  const Outcome no_gpu = shell.run("CUDA_VISIBLE_DEVICES= $CHAR --out x --device cuda");
  CHECK(no_gpu.status == 1);
  CHECK((contains(no_gpu.err, {"no CUDA back end"}) || contains(no_gpu.err, {"no NVIDIA driver"}) ||
         contains(no_gpu.err, {"finds no GPU"})));
  CHECK(shell.run("test -e x").status == 1);
  CHECK(shell.refuses(1, "FERRY_CUDA_PLUGIN=./text.txt ferry devices --check >/dev/null",
                      {"cannot be loaded"}));
  CHECK(contains(shell.succeeds("ferry devices --check").out, {"cpu", "sim", "LSTM", "seq2seq"}));
}

TEST_CASE("input that never ends, and sizes past a limit, are refused") {
  const Shell shell;
  shell.succeeds("$PAIRS --steps 1 --out run");
  const std::string endless = "tr '\\0' a </dev/zero 2>/dev/null | ";
  CHECK(shell.refuses(1, endless + "ferry translate run", {"line 1", "limit"}));
  CHECK(shell.refuses(1, endless + "ferry train seq2seq --pairs /dev/stdin --out x", {"limit"}));
  CHECK(shell.refuses(1, endless + "ferry info /dev/stdin", {"not a safetensors file"}));
  for (const std::string flag :
       {"--threads", "--layers", "--embed", "--hidden", "--batch", "--seq-len"}) {
    CHECK(shell.refuses(2, "ferry train char-rnn --text text.txt --out x " + flag + " 1000001",
                        {flag, "from 1 to"}));
  }
  CHECK(shell.refuses(2, "$PAIRS --out x --subwords 1000001", {"--subwords", "1000000"}));
  CHECK(shell.refuses(2, "ferry translate run --beam 10001", {"--beam", "10000"}));
}

// A sanitizer's own reservations are far beyond any cap.
#ifndef __SANITIZE_ADDRESS__
TEST_CASE("a model or a batch that memory cannot hold is refused before training") {
  const Shell shell;
  shell.succeeds(R"(seq 400000 >long.txt; words=$(echo $(seq 1500))
                    for _ in 1 2 3 4; do printf '%s\t%s\n' "$words" "$words"; done >long.tsv)");
  const std::string train = "ulimit -v 1000000; ferry train ";
  const std::string text = train + "char-rnn --preset reference --text long.txt --out x ";
  CHECK(shell.refuses(1, text + "--hidden 4000", {"parameters", "3.1 GB", "1.0 GB"}));
  CHECK(shell.refuses(1, text + "--batch 1000 --seq-len 1000", {"--batch 1000", "GB"}));
  CHECK(shell.refuses(
      1, train + "seq2seq --preset reference --attention additive --pairs long.tsv --out x",
      {"a batch of 3", "1500 and 1500", "long.tsv, line", "GB"}));
}
#endif

TEST_CASE("more threads than cores give the same bits") {
  Shell().succeeds(R"(
    core=$(sed -nE 's/^Cpus_allowed_list:\s*([0-9]+).*/\1/p' /proc/self/status)
    for threads in 1 32; do
      taskset -c $core ferry train char-rnn --preset reference --text text.txt --batch 40 --seq-len 10 \
        --steps 3 --device cpu --threads $threads --out $threads
    done
    cmp 1/checkpoint.safetensors 32/checkpoint.safetensors)");
}

TEST_CASE("a run that is interrupted, killed or out of disk goes on to the same bits") {
  const Shell shell;
  // The step that a signal lands on is not known, so the end is chosen afterwards.
  const auto resumes_exactly = [&](const std::string& name) {
    INFO(name);
    shell.succeeds(text_of("out=", name, R"(
      ferry info $out/checkpoint.safetensors; ferry info $out/model.safetensors
      steps=$(( $(grep -o '"step":[0-9]*' $out/metrics.jsonl | tail -n 1 | cut -d: -f2) + 9 ))
      $CHAR --steps $steps --out $out --resume
      $CHAR --steps $steps --out $out.whole
      cmp $out/checkpoint.safetensors $out.whole/checkpoint.safetensors)"));
  };
  for (const auto& [signal, status] : {std::pair{"INT", 130}, {"TERM", 143}, {"KILL", 137}}) {
    const Outcome outcome = shell.run(text_of("signal=", signal, R"(
      $CHAR --steps 99999999 --save-every 3 --out $signal & pid=$!
      await $signal/loss.svg
      $CHAR --steps 1 --out $signal --resume
      kill -$signal $pid; wait $pid)"));
    CHECK(outcome.status == status);
    CHECK(contains(outcome.err, {"another run"}));
    CHECK(outcome.err.ends_with("add --resume to go on\n") == (status != 137));
    resumes_exactly(signal);
  }

  shell.succeeds("$CHAR --steps 3 --out full");
  const Outcome full = shell.run("ulimit -f 8; $CHAR --steps 6 --out full --resume");
  CHECK(full.status == 1);
  CHECK(contains(full.err, {"cannot write full/"}));
  resumes_exactly("full");
}

TEST_CASE("a run saves when its terminal closes, and outlives the reader of its progress") {
  const Shell shell;
  CHECK(shell
            .run(R"(env --default-signal=HUP $CHAR --steps 99999999 --out closed & pid=$!
                    await closed/loss.svg; kill -HUP $pid; wait $pid)")
            .err.ends_with("add --resume to go on\n"));
  shell.succeeds(R"(
    exec 3> >(true); wait $! || true  # bash 5.2 may fail to wait for a reader that has ended
    $CHAR --steps 40 --out unread 2>&3
    $CHAR --steps 40 --out read
    cmp unread/checkpoint.safetensors read/checkpoint.safetensors)");
}

TEST_CASE("the demo reverses at least 99% of unseen strings" * doctest::test_suite("long")) {
  const std::string out = Shell().succeeds("ferry demo").out;
  CHECK(std::stod(out.substr(out.rfind('\n', out.size() - 2))) >= 99);
}

TEST_CASE("ferry-bench prints its line for each kind of workload") {
  const Shell shell;
  for (const std::string workload :
       {"char-gru", "reverse", "custom-cell", "sample", "translate --source text.txt"}) {
    const Json line = shell.succeeds("ferry-bench --seconds 0 --threads 1 " + workload).json();
    CHECK(workload.starts_with(line["workload"].get<std::string>()));
    CHECK(line["threads"] == 1);
    CHECK(line["tokens_per_second"] > 0);
    CHECK(line["peak_mib"] > 0);
  }
  CHECK(shell.run("ferry-bench nothing").status == 2);
}

}  // namespace
}  // namespace ferry::test
