#include <ferry/core/error.h>
#include <ferry/nn/minibatch.h>

#include <numeric>

namespace ferry::nn::batching {

std::vector<std::vector<Index>> grouped(const std::vector<Index>& keys, Index size,
                                        Generator* shuffler) {
  if (size < 1) fail("batches: the size must be at least 1, not ", size);
  std::vector<Index> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Index> tie_breaks = order;
  if (shuffler) std::ranges::shuffle(tie_breaks, *shuffler);
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(keys[i], tie_breaks[i]); });

  std::vector<std::vector<Index>> groups;
  for (const Index i : order) {
    if (groups.empty() || std::ssize(groups.back()) == size) groups.emplace_back();
    groups.back().push_back(i);
  }
  if (shuffler) std::ranges::shuffle(groups, *shuffler);
  return groups;
}

}  // namespace ferry::nn::batching
