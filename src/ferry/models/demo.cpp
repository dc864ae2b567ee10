#include <ferry/models/demo.h>
#include <ferry/models/translate.h>

#include <set>

namespace ferry::models {

Pairs reversed_digits(Index count, Generator& generator, const Pairs& except) {
  std::set<std::vector<std::string_view>> seen;
  for (Index i = 0; i < except.size(); ++i) seen.insert(except.source.spell(i));
  Pairs pairs{"the digit strings"};
  while (pairs.size() < count) {
    std::string digits;
    for (auto length = 1 + generator() % 10; length > 0; --length) {
      digits += {static_cast<char>('0' + generator() % 10), ' '};
    }
    if (!seen.contains(split_words(digits))) {
      pairs.add(digits, std::string(digits.rbegin(), digits.rend()));
    }
  }
  return pairs;
}

DemoResult run_demo(std::uint64_t seed, Device device, const RunOptions& run) {
  Generator generator{seed, Index{1} << 32};
  Pairs training = reversed_digits(40'000, generator);
  DemoResult result{reversed_digits(1000, generator, training), {}, 0};
  const Job job = prepare({.preset = "reference",
                           .cell = Cell::lstm,
                           .embed = 32,
                           .hidden = 64,
                           .dropout = 0,
                           .batch = 32,
                           .lr = 5e-3,
                           .clip = 1,
                           .epochs = 4,
                           .attention = nn::Score::dot,
                           .input_feeding = false,
                           .seed = seed,
                           .device = device},
                          std::move(training));
  train(*job.task, job.options, run);

  result.answers =
      translate(std::get<Seq2Seq>(job.task->model), result.unseen.source, {.search = {.beam = 1}});
  for (Index i = 0; i < result.unseen.size(); ++i) {
    if (split_words(result.answers[i]) == result.unseen.target.spell(i)) ++result.right;
  }
  return result;
}

}  // namespace ferry::models
