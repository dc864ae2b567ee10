#include <ferry/cli/progress.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <format>

namespace ferry::cli {
namespace {

constexpr const char* clear_line = "\r\x1b[K";
constexpr double seconds_per_line = 10;

std::string clock_time(double seconds) {
  const long whole = std::lround(std::min(seconds, 1e9));
  return whole < 3600 ? std::format("{}:{:02}", whole / 60, whole % 60)
                      : std::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Index terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// It never wraps, since a wrapped line cannot be redrawn.
std::string with_bar(double done, const std::string& text) {
  const Index room = terminal_width() - 1;
  constexpr Index usual_text = 60;  // so that the bar's width does not follow the digits
  const Index width = std::min<Index>(room - std::max(std::ssize(text), usual_text) - 3, 30);
  if (width < 5) return text.substr(0, room);
  const std::string filled(std::lround(done * static_cast<double>(width)), '#');
  return std::format("[{:.<{}}] {}", filled, width, text);
}

}  // namespace

ProgressDisplay::ProgressDisplay() : terminal_(::isatty(STDERR_FILENO) != 0) {}

ProgressDisplay::~ProgressDisplay() {
  if (terminal_) (void)std::fputs(clear_line, stderr);
}

void ProgressDisplay::operator()(const models::Progress& progress) {
  const models::Report& now = progress.report;
  if (!first_) {
    first_ = now;
    printed_at_ = now.seconds;
    return;
  }
  const auto ratio = [](Index a, Index b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  const double elapsed = now.seconds - first_->seconds;
  const std::string state =
      std::format("step {}/{}  loss {:.4f}", now.step, progress.last_step, now.loss);
  const std::string pace = std::format(
      "{:.0f} tokens/s  {} left", static_cast<double>(now.tokens - first_->tokens) / elapsed,
      clock_time(elapsed * ratio(progress.last_step - now.step, now.step - first_->step)));

  std::string text = terminal_ ? clear_line : "";
  if (now.valid_loss || (!terminal_ && now.seconds - printed_at_ >= seconds_per_line)) {
    printed_at_ = now.seconds;
    text += std::format("epoch {:.2f}  {}", progress.epoch, state);
    if (now.valid_loss) {
      text += std::format("  valid {:.4f}", *now.valid_loss);
      if (now.valid_bleu) text += std::format("  BLEU {:.2f}", *now.valid_bleu);
      if (progress.best) text += " (best)";
    }
    text += terminal_ ? "\n" : "  " + pace + '\n';
  }
  if (terminal_) text += with_bar(ratio(now.step, progress.last_step), state + "  " + pace);
  (void)std::fputs(text.c_str(), stderr);
}

}  // namespace ferry::cli
