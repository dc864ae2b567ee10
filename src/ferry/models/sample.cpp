#include <ferry/models/evaluate.h>
#include <ferry/models/sample.h>

#include <chrono>

namespace ferry::models {
namespace {

/// Characters stay on the device until there are this many, so that it is rarely waited for.
constexpr Index burst = 64;
/// A system call for each burst would take up to a tenth of the time.
constexpr auto write_interval = std::chrono::milliseconds(10);

std::string spell(const Vocabulary& vocabulary, const Ids& ids) {
  std::string text;
  for (const Id id : ids) text += vocabulary[id];
  return text;
}

}  // namespace

void sample_text(const CharRnn& model, const SampleRequest& request, Generator& generator,
                 const std::function<void(std::string_view)>& write) {
  check_not_training("sample", model);
  if (request.length < 0) fail("sample: the length must be 0 or more, not ", request.length);
  const NoGrad no_grad;
  Text prime(LineReader::of(request.prime, "the prime"));
  prime.renumber(model.vocabulary);
  const Ids context = prime.ids.empty() ? Ids{model.vocabulary.find("\n").value_or(0)} : prime.ids;

  Tensor last = tensor<Index>({context.back()}, model.device());
  RecurrentState state = read_in_chunks(model, std::span(context).first(context.size() - 1));
  std::string text = spell(model.vocabulary, prime.ids);
  SampleOptions choice = request.choice;
  choice.check = false;  // a burst is checked as a whole
  std::chrono::steady_clock::time_point written_at;
  for (Index left = request.length; left > 0; left -= burst) {
    std::vector<Tensor> drawn(std::min(left, burst));
    std::vector<Tensor> all_logits;
    all_logits.reserve(drawn.size());
    for (Tensor& id : drawn) {
      auto [logits, next] = model.forward(last, state);
      state = std::move(next);
      id = last = sample(logits, choice, generator);
      all_logits.push_back(std::move(logits));
    }
    check_drawable(cat(all_logits));
    text += spell(model.vocabulary, cat(drawn).to_vector<Id>());
    if (const auto now = std::chrono::steady_clock::now(); now - written_at >= write_interval) {
      write(std::exchange(text, ""));
      written_at = now;
    }
  }
  if (!text.empty()) write(text);
}

std::string sample_text(const CharRnn& model, const SampleRequest& request, Generator& generator) {
  std::string text;
  sample_text(model, request, generator, [&text](std::string_view more) { text += more; });
  return text;
}

}  // namespace ferry::models
