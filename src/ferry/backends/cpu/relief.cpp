#include <ferry/backends/cpu/relief.h>

namespace ferry::cpu {

void Relief::give(Piece piece) {
  const std::scoped_lock lock(mutex_);
  spare_.push_back(piece);
  --wanted_;
  ++unfinished_;
  has_spare_ = true;
}

std::optional<Piece> Relief::take() {
  ++wanted_;
  while (unfinished_ > 0) {
    spin_until([this] { return has_spare_ || unfinished_ == 0; });
    if (!has_spare_) continue;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || spare_.empty()) continue;
    const Piece piece = spare_.back();
    spare_.pop_back();
    has_spare_ = !spare_.empty();
    return piece;
  }
  --wanted_;
  return {};
}

}  // namespace ferry::cpu
