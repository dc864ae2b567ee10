// ferry-bench: times one workload, and prints a line of JSON.
#include <ferry/core/random.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <iostream>
#include <ranges>

#include "guarded_main.h"
#include "workloads.h"

namespace {

using namespace ferry;
using namespace ferry::bench;

void measure(const std::string& name, const Setup& setup, double seconds) {
  manual_seed(1);
  const Workload workload = workloads().at(name)(setup);
  for (int i = 0; i < workload.warm_up_steps; ++i) workload.step();
  setup.device.synchronize();

  const auto elapsed = [start = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  Work total;
  do {
    const Work work = workload.step();
    total.tokens += work.tokens;
    total.sentences += work.sentences;
  } while (elapsed() < seconds);
  setup.device.synchronize();
  const auto rate = [taken = elapsed()](Index count) { return static_cast<double>(count) / taken; };

  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  std::cout << R"({"workload": ")" << name << R"(", "threads": )" << threads()
            << R"(, "tokens_per_second": )" << std::lround(rate(total.tokens));
  if (total.sentences > 0) {
    std::cout << R"(, "sentences_per_second": )" << std::round(10 * rate(total.sentences)) / 10;
  }
  std::cout << R"(, "peak_mib": )" << usage.ru_maxrss / 1024 << "}\n";
}

int run(int argc, char** argv) {
  std::string name;
  std::string device = "cpu";
  int thread_count = threads();
  double seconds = 4;
  bool tf32 = false;
  Setup setup;

  CLI::App app("Times one workload. Without data files, it generates data of the same shape.");
  const auto names = workloads() | std::views::keys;
  app.add_option("WORKLOAD", name)
      ->required()
      ->check(CLI::IsMember(std::vector(names.begin(), names.end())));
  app.add_option("--threads", thread_count)->check(CLI::Range(1, 1024))->capture_default_str();
  app.add_option("--device", device)->capture_default_str();
  app.add_flag("--tf32", tf32, "Let a GPU multiply with less precision");
  app.add_option("--seconds", seconds)->check(CLI::Range(0.0, 86400.0))->capture_default_str();
  app.add_option("--text", setup.text, "For the char workloads");
  auto* source = app.add_option("--source", setup.source, "For luong and translate");
  app.add_option("--target", setup.target, "For luong")->needs(source);
  app.add_option("--model", setup.model, "For sample and translate");
  app.callback([&] {
    if (name == "luong" && setup.source.empty() != setup.target.empty()) {
      throw CLI::RequiresError("--source", "--target");
    }
    if (name == "translate" && setup.source.empty() && !setup.model.empty()) {
      throw CLI::RequiresError("--model", "--source");
    }
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  set_threads(thread_count);
  setup.device = Device::parse(device);
  setup.device.allow_tf32(tf32);
  measure(name, setup, seconds);
  return 0;
}

}  // namespace

int main(int argc, char** argv) { return bench::guarded_main(run, argc, argv); }
