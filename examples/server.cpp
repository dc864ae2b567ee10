// The inside of a translation server: worker threads take requests from a queue, and share one
// const model with no lock around it.
#include <ferry/models/recipe.h>
#include <ferry/models/translate.h>

#include <condition_variable>
#include <future>
#include <iostream>
#include <queue>
#include <thread>

using namespace ferry;

class Translator {
 public:
  Translator(models::Seq2Seq model, int workers) : model_(std::move(model)) {
    while (workers-- > 0)
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// For any thread. The answer has a line for each line of `text`; a bad request fails alone.
  std::future<std::string> submit(std::string text) {
    const std::scoped_lock lock(mutex_);
    queue_.emplace([this, text = std::move(text)] { return answer(text); });
    arrived_.notify_one();
    return queue_.back().get_future();
  }

 private:
  std::string answer(const std::string& text) const {
    auto input = models::LineReader::of(text, "the request");  // checks and normalizes the UTF-8
    std::string lines;
    translate(model_, input, {.search = {.beam = 3}}, [&](const models::Translation& line) {
      lines += spell(model_, line.hypotheses.front()) + '\n';
    });
    return lines;
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [this] { return !queue_.empty(); })) {
      auto request = std::move(queue_.front());
      queue_.pop();
      lock.unlock();
      request();
      lock.lock();
    }
  }

  const models::Seq2Seq model_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::queue<std::packaged_task<std::string()>> queue_;
  std::vector<std::jthread> workers_;  // last, so that they finish before the rest is destroyed
};

std::string spelled(int number, const std::array<std::string, 5>& digits) {
  return digits[number / 25] + ' ' + digits[number / 5 % 5] + ' ' + digits[number % 5] + '\n';
}
std::string german(int number) { return spelled(number, {"eins", "zwei", "drei", "vier", "fünf"}); }
std::string english(int number) { return spelled(number, {"one", "two", "three", "four", "five"}); }

/// A real server would call `models::load_seq2seq(path)`, and then `to(device)`.
models::Seq2Seq toy_model(Device device) {
  models::Pairs pairs;
  for (int number = 0; number < 125; ++number) pairs.add(german(number), english(number));
  const models::Job job = prepare({.preset = "reference",
                                   .embed = 16,
                                   .hidden = 32,
                                   .dropout = 0,
                                   .batch = 25,
                                   .lr = 2e-2,
                                   .epochs = 30,
                                   .device = device},
                                  pairs, pairs);
  train(*job.task, job.options);
  return std::get<models::Seq2Seq>(std::move(job.task->model));
}

int main(int argc, char** argv) try {
  set_threads(1);  // the workers keep the cores busy, so an op need not spread over them
  Translator translator(toy_model(argc > 1 ? Device::parse(argv[1]) : Device::best()), 4);

  std::future<std::string> garbled = translator.submit("eins \xff");
  std::vector<std::future<std::string>> answers(125);
  for (int number = 0; number < 125; ++number) answers[number] = translator.submit(german(number));

  int right = 0;
  for (int number = 0; number < 125; ++number) right += answers[number].get() == english(number);
  std::cout << right << " of 125 answers are right\n";
  try {
    garbled.get();
    return 1;
  } catch (const Error& error) {
    std::cout << "one request was refused: " << error.what() << '\n';
  }
  return right == 125 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
