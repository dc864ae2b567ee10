// Any bytes, as a model or a checkpoint, must either work or give a ferry::Error. With
// FERRY_SEEDS=FOLDER, the program first writes the files to start from.
#include <ferry/models/evaluate.h>
#include <ferry/models/recipe.h>
#include <ferry/models/sample.h>

#include <charconv>
#include <cstring>
#include <iomanip>
#include <sstream>

#include "input.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* bytes, std::size_t size, std::size_t most);

namespace ferry::test {
namespace {

using namespace models;

/// The smallest runs that still have every kind of tensor and key between them.
const std::vector<Job>& jobs() {
  static const std::vector<Job> all = [] {
    Pairs pairs;
    for (int i = 0; i < 3; ++i) pairs.add("ab ä", "b ab");
    std::vector<Job> made;
    for (const char* preset : {"awd", "reference", "lium"}) {
      Recipe recipe{
          .preset = preset, .layers = 1, .embed = 2, .hidden = 2, .batch = 2, .seq_len = 2};
      if (recipe.preset == "lium") recipe.subwords = 8;
      made.push_back(made.empty()
                         ? prepare(recipe, Text(LineReader::of("abä\nabä\nabä\nab", "text")))
                         : prepare(recipe, pairs));
    }
    return made;
  }();
  return all;
}

void write_seeds(const std::filesystem::path& folder) {
  Index number = 0;
  for (const Job& job : jobs()) {
    Trainer trainer(*job.task, job.options);
    trainer.step();
    save_model(folder / text_of("model-", ++number), job.task->model);
    write_safetensors(folder / text_of("checkpoint-", number), trainer.checkpoint());
  }
}

void use(const CharRnn& model) {
  Generator generator{1};
  sample_text(model, {.length = 2}, generator);
}

void use(const Seq2Seq& model) {
  Sentences input;
  input.add("ab äx");
  require(translate(model, input, {{.beam = 2, .length_factor = 0, .length_margin = 2}}).size() ==
          1);
}

void resume(const Archive& archive, const Model& model) {
  const auto* translator = std::get_if<Seq2Seq>(&model);
  const Job& job = jobs()[!translator ? 0 : translator->subwords ? 2 : 1];
  Trainer trainer(*job.task, job.options);
  trainer.restore(archive);
  trainer.step();
}

std::string mutated(std::string bytes) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

/// Changes the bytes that the hexadecimal digits stand for, so that their reader gets to see them.
bool mutate_subwords(std::string& header) {
  constexpr std::string_view key = R"(\"subwords\":\")";
  if (header.find(key) == header.npos) return false;
  const std::size_t start = header.find(key) + key.size();
  std::string bytes;
  for (std::uint8_t byte = 0; start + 2 * bytes.size() + 2 <= header.size();
       bytes += static_cast<char>(byte)) {
    const char* digits = &header[start + 2 * bytes.size()];
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) break;
  }
  std::ostringstream digits;
  for (const char byte : mutated(bytes)) {
    digits << std::hex << std::setfill('0') << std::setw(2) << (byte & 0xFF);
  }
  header.replace(start, 2 * bytes.size(), digits.str());
  return true;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  set_threads(1);
  if (const char* folder = std::getenv("FERRY_SEEDS")) write_seeds(folder);
  return 0;
}

/// Mostly changes the header alone and puts its size right, or few inputs would get past that.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* bytes, std::size_t size,
                                               std::size_t most, unsigned seed) {
  std::uint64_t header_size = 0;
  constexpr std::size_t prefix = sizeof header_size;
  if (size > prefix) std::memcpy(&header_size, bytes, prefix);
  if (seed % 4 == 0 || header_size == 0 || header_size > size - prefix) {
    return LLVMFuzzerMutate(bytes, size, most);
  }
  std::string header(bytes + prefix, bytes + prefix + header_size);
  const std::string data(bytes + prefix + header_size, bytes + size);
  if (seed % 4 != 1 || !mutate_subwords(header)) header = mutated(header);
  header_size = header.size();
  if (prefix + header_size + data.size() > most) return size;
  std::memcpy(bytes, &header_size, prefix);
  return std::ranges::copy(data, std::ranges::copy(header, bytes + prefix).out).out - bytes;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  try {
    const Archive archive = read_safetensors(as_file(bytes, size));
    const Model model = from_archive(archive);
    require(!describe(model).empty());
    std::visit([](const auto& net) { use(net); }, model);
    if (archive.metadata.contains(RunFolder::settings_key)) resume(archive, model);
  } catch (const Error& error) {
    require(*error.what() != '\0');
  }
  return 0;
}

}  // namespace ferry::test
