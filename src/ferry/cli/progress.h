#pragma once

#include <ferry/models/trainer.h>

namespace ferry::cli {

/// Shows training on standard error: a bar on a terminal, or else a plain line now and then.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  /// Takes the bar away, so that a message that follows has the line to itself.
  ~ProgressDisplay();

  void operator()(const models::Progress& progress);

 private:
  bool terminal_;
  std::optional<models::Report> first_;  // rates are measured from here
  double printed_at_ = 0;
};

}  // namespace ferry::cli
