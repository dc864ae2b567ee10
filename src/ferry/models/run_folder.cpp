#include <fcntl.h>
#include <ferry/core/files.h>
#include <ferry/core/limits.h>
#include <ferry/models/plot.h>
#include <ferry/models/run_folder.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace ferry::models {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* loss_key = "valid_loss";
constexpr const char* bleu_key = "valid_bleu";
constexpr const char* step_key = "step";
constexpr std::array all_files{RunFolder::checkpoint_file, RunFolder::model_file,
                               RunFolder::metrics_file, RunFolder::plot_file};

std::string last_error() { return std::generic_category().message(errno); }

std::string line_of(const Report& report) {
  Json json{{"step", report.step},
            {"tokens", report.tokens},
            {"seconds", std::round(report.seconds * 1e6) / 1e6},
            {"loss", report.loss}};
  if (report.valid_loss) json[loss_key] = *report.valid_loss;
  if (report.valid_bleu) json[bleu_key] = *report.valid_bleu;
  return json.dump() + '\n';
}

/// Nothing for a line that a crash has cut short.
std::optional<Report> report_from(const std::string& line) {
  Json json = Json::parse(line, nullptr, false);
  if (!json.is_object()) return {};
  const auto number = [&json](const char* key) {
    return json[key].is_number() ? std::optional(json[key].get<double>()) : std::nullopt;
  };
  if (!json["step"].is_number_integer() || !json["tokens"].is_number_integer()) return {};
  return Report{json["step"],
                json["tokens"],
                number("seconds").value_or(0),
                number("loss").value_or(NAN),
                number(loss_key),
                number(bleu_key)};
}

}  // namespace

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("cannot make the folder ", path.string(), ": ", error.message());
}

RunFolder::Lock::Lock(const fs::path& folder) {
  make_folder(folder);
  descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail("cannot open ", folder.string(), ": ", last_error());
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    const std::string cause = errno == EWOULDBLOCK ? "another run is training in it" : last_error();
    ::close(descriptor);
    fail("cannot use ", folder.string(), ": ", cause);
  }
}

RunFolder::Lock::~Lock() { ::close(descriptor); }

/// Its checkpoint only marks the folder as ferry's: the command alone decides what is in it.
bool RunFolder::is_unstarted(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / model_file, ignored) || !fs::exists(folder / checkpoint_file, ignored)) {
    return false;
  }
  const Archive saved = read_safetensors(folder / checkpoint_file);
  const auto steps = std::ranges::find(saved.tensors, "optimizer_steps", &NamedTensor::name);
  return saved.metadata.contains(settings_key) && steps != saved.tensors.end() &&
         steps->tensor.count() == 1 && steps->tensor.item() == 0;
}

void RunFolder::check_earlier_run(bool resume) const {
  for (const char* file : all_files) {
    if (!has(file)) continue;
    if (!resume) {
      fail(path_.string(), " holds an earlier run (", file,
           "); add --resume to go on with it, or choose another --out");
    }
    if (!has(checkpoint_file)) {
      fail("cannot resume: ", path_.string(), " has ", file, " but no ", checkpoint_file,
           "; to start from a model, use --init and another --out");
    }
  }
}

RunFolder::RunFolder(fs::path path, bool resume)
    : path_(std::move(path)), lock_(path_), unstarted_(is_unstarted(path_)) {
  std::error_code ignored;
  if (unstarted_) {
    fs::remove(path_ / metrics_file, ignored);
  } else {
    check_earlier_run(resume);
  }
  // A run that was killed while saving has left its draft behind.
  for (const auto& entry : fs::directory_iterator(path_, ignored)) {
    const fs::path name = entry.path().filename();
    if (name.extension() == ".partial" && std::ranges::contains(all_files, name.stem().stem())) {
      fs::remove(entry.path(), ignored);
    }
  }
}

bool RunFolder::has(const char* file) const {
  std::error_code ignored;
  return fs::exists(path_ / file, ignored);
}

std::optional<Archive> RunFolder::checkpoint() const {
  if (unstarted_ || !has(checkpoint_file)) return {};
  return read_safetensors(path_ / checkpoint_file);
}

Validation RunFolder::best(Index step) const {
  if (!has(model_file)) return {step};
  Archive model = read_safetensors(path_ / model_file);
  const auto noted = [&model](const char* key) {
    limits::check_json(model.metadata[key], model.origin);
    return Json::parse(model.metadata[key], nullptr, false);
  };
  if (noted(loss_key).is_null()) return {step};  // how JSON writes infinity
  if (!noted(loss_key).is_number()) {
    fail("cannot resume: ", model.origin, " was not written by this run; move it away");
  }
  Validation validation{step, noted(loss_key)};
  if (noted(step_key).is_number_unsigned()) validation.step = noted(step_key);
  if (noted(bleu_key).is_number()) validation.bleu = noted(bleu_key).get<double>();
  return validation;
}

double RunFolder::rewind(Index step) {
  if (!has(metrics_file)) return 0;
  const std::string old = read_file(path_ / metrics_file);
  std::istringstream lines(old);
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    if (const auto report = report_from(line); report && report->step <= step) {
      reports_.push_back(*report);
      kept += line + '\n';
    }
  }
  if (kept != old) write_file(path_ / metrics_file, kept);
  return reports_.empty() ? 0 : reports_.back().seconds;
}

void RunFolder::record(const Report& report) {
  reports_.push_back(report);
  const fs::path file = path_ / metrics_file;
  std::ofstream metrics(file, std::ios::app);
  if (!(metrics << line_of(report) << std::flush)) {
    fail("cannot write ", file.string(), ": ", last_error());
  }
}

void RunFolder::save_best(Archive model, const Validation& validation) const {
  model.metadata[step_key] = Json(validation.step).dump();
  model.metadata[loss_key] = Json(validation.loss).dump();
  if (validation.bleu) model.metadata[bleu_key] = Json(*validation.bleu).dump();
  write_safetensors(path_ / model_file, model);
}

void RunFolder::save_checkpoint(const Archive& archive) const {
  if (!reports_.empty()) write_file(path_ / plot_file, loss_plot(reports_));
  write_safetensors(path_ / checkpoint_file, archive);
}

}  // namespace ferry::models
