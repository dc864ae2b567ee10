// The files of a training run. docs/files.md describes them.
#pragma once

#include <ferry/core/safetensors.h>

#include <limits>
#include <optional>

namespace ferry::models {

/// A line of metrics.jsonl.
struct Report {
  Index step;
  Index tokens;    ///< trained on so far
  double seconds;  ///< since the start of the run, without the time that it lay stopped
  double loss;     ///< on the batches since the report before; NaN if there was none
  std::optional<double> valid_loss;
  std::optional<double> valid_bleu{};
};

/// How a model did on the validation data.
struct Validation {
  Index step = 0;
  double loss = std::numeric_limits<double>::infinity();  ///< stays so until one is validated
  std::optional<double> bleu{};
};

/// Holds a folder for one run, against other processes too.
class RunFolder {
 public:
  static constexpr const char* model_file = "model.safetensors";
  static constexpr const char* checkpoint_file = "checkpoint.safetensors";
  static constexpr const char* metrics_file = "metrics.jsonl";
  static constexpr const char* plot_file = "loss.svg";
  /// The metadata that makes a model file a checkpoint.
  static constexpr const char* settings_key = "training";

  /// Makes the folder if need be. Throws if it is in use, or holds a run that is not to be resumed.
  /// A run that ended before it saved a step is forgotten.
  RunFolder(std::filesystem::path path, bool resume);

  /// Whether the run in a folder ended before it saved a step.
  static bool is_unstarted(const std::filesystem::path& folder);

  /// That of the run to resume.
  std::optional<Archive> checkpoint() const;
  /// That of the saved model. If its file does not say at which step it was saved, then at `step`.
  Validation best(Index step) const;
  /// Forgets the reports after `step`, which will be made again. Returns the seconds until then.
  double rewind(Index step);

  void record(const Report& report);
  void save_best(Archive model, const Validation& validation) const;
  /// Draws the curves too.
  void save_checkpoint(const Archive& archive) const;

 private:
  /// The system lets go of it when the process ends, however that happens.
  struct Lock {
    explicit Lock(const std::filesystem::path& folder);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

    int descriptor;
  };

  bool has(const char* file) const;
  void check_earlier_run(bool resume) const;

  std::filesystem::path path_;
  Lock lock_;
  bool unstarted_;
  std::vector<Report> reports_;
};

/// Makes a folder and its parents, unless it exists.
void make_folder(const std::filesystem::path& path);

}  // namespace ferry::models
