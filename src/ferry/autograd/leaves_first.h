#pragma once

#include <ferry/autograd/engine.h>

#include <unordered_map>

namespace ferry::autograd {

/// A backward pass that finishes each leaf as early as it can, so that its gradient can be put to
/// use while the rest is computed. The usual pass reaches all leaves last; this one searches the
/// graph beforehand, and takes the shallowest of the nodes whose users are done.
template <class G>
class LeavesFirst {
 public:
  explicit LeavesFirst(Edge<G> root) : root_(std::move(root)) {
    if (!root_) return;
    auto users = count_users();
    const auto depth = [](const auto& node) { return node->depth_; };
    for (std::vector ready{root_.node}; !ready.empty();) {
      std::ranges::pop_heap(ready, std::greater{}, depth);
      order_.push_back(std::move(ready.back()));
      ready.pop_back();
      for (const Edge<G>& edge : order_.back()->edges_) {
        if (!edge || --users[edge.node.get()] > 0) continue;
        ready.push_back(edge.node);
        std::ranges::push_heap(ready, std::greater{}, depth);
      }
    }
  }

  /// In the order in which they will be finished.
  std::vector<const Node<G>*> leaves() const {
    std::vector<const Node<G>*> found;
    for (const auto& node : order_) {
      if (node->depth_ == 0) found.push_back(node.get());
    }
    return found;
  }

  /// Calls `finished(leaf)` once nothing more will be added to a leaf's gradient.
  template <class Seed, class Finished>
  void backward(Seed&& seed, Finished finished) && {
    Pass<G> pass(false);
    for (std::size_t i = 0; i < order_.size(); ++i) pass.enqueue(order_[i], order_.size() - i);
    order_.clear();
    pass.run(root_, std::forward<Seed>(seed), [&finished](const Node<G>& node) {
      if (node.depth_ == 0) finished(node);
    });
  }

 private:
  std::unordered_map<const Node<G>*, std::size_t> count_users() const {
    std::unordered_map<const Node<G>*, std::size_t> users;
    for (std::vector<const Node<G>*> unseen{root_.node.get()}; !unseen.empty();) {
      const Node<G>* node = unseen.back();
      unseen.pop_back();
      for (const Edge<G>& edge : node->edges_) {
        if (edge && users[edge.node.get()]++ == 0) unseen.push_back(edge.node.get());
      }
    }
    return users;
  }

  Edge<G> root_;
  std::vector<std::shared_ptr<Node<G>>> order_;
};

}  // namespace ferry::autograd
