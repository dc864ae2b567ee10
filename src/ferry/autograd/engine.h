// Reverse-mode differentiation over any gradient type G whose default value means "nothing yet".
// The engine owns the graph and the order of the backward pass; the maths is the caller's.
#pragma once

#include <ferry/autograd/block_cache.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace ferry::autograd {

/// A backward pass reached a part of the graph that can no longer be differentiated.
class GraphError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// While one exists, this thread records no graph.
class [[nodiscard]] NoGrad {
 public:
  NoGrad() : outer_(std::exchange(active_, true)) {}
  ~NoGrad() { active_ = outer_; }
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

  static bool active() { return active_; }

 private:
  // Visible, or a program that hides its symbols would not share it with a shared library.
  [[gnu::visibility("default")]] static inline thread_local bool active_ = false;
  bool outer_;
};

template <class G>
class Node;

/// Where a value came from. A constant's edge has no node.
template <class G>
struct Edge {
  std::shared_ptr<Node<G>> node;
  std::size_t output = 0;

  explicit operator bool() const { return node != nullptr; }
};

/// What a backward function sees: the gradients of its outputs, and those of its inputs to add to.
template <class G>
struct Flow {
  std::span<G> outputs;
  std::span<const Edge<G>> edges;
  bool keep_graph;

  /// Null when nobody needs that gradient.
  G* input(std::size_t i) const {
    return edges[i] ? &edges[i].node->gradients_[edges[i].output] : nullptr;
  }
};

template <class G>
class Node {
 public:
  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  /// Makes any backward pass that reaches this node fail for the given (static) reason.
  void expire(const char* reason) { expired_ = reason; }

 protected:
  void connect(std::span<Edge<G>> edges, std::span<G> gradients) {
    edges_ = edges;
    gradients_ = gradients;
    for (const auto& edge : edges) {
      if (edge) depth_ = std::max(depth_, edge.node->depth_ + 1);
    }
  }

  /// Lets go of the inputs. A chain that dies with them is unwound in a loop, not by recursion, and
  /// without allocating, since it may be dying of a lack of memory.
  void disconnect() noexcept {
    static thread_local std::shared_ptr<Node>* dying = nullptr;
    std::shared_ptr<Node> own;
    auto& list = dying ? *dying : own;
    for (auto& edge : edges_) {
      if (edge.node.use_count() == 1) {
        edge.node->next_dying_ = std::move(list);
        list = std::move(edge.node);
      }
      edge.node.reset();
    }
    if (!own) return;
    dying = &own;
    while (const auto first = std::move(own)) own = std::move(first->next_dying_);
    dying = nullptr;
  }

  /// Called once per pass, when everything that used this node's outputs has added its gradient.
  virtual void propagate(const Flow<G>& flow) = 0;

  /// Called when a pass is done with this node; `release` says that the graph is not needed again.
  virtual void finish(bool release) = 0;

 private:
  template <class>
  friend class Pass;
  template <class>
  friend class LeavesFirst;
  friend struct Flow<G>;

  std::span<Edge<G>> edges_;
  std::span<G> gradients_;
  std::shared_ptr<Node> next_dying_;
  std::size_t depth_ = 0;
  const char* expired_ = nullptr;
  bool queued_ = false;
};

/// A variable to differentiate by. Its gradient adds up over passes.
template <class G>
class Leaf : public Node<G> {
 public:
  Leaf() { this->connect({}, {&gradient, 1}); }

  G gradient{};

 protected:
  void propagate(const Flow<G>& /*flow*/) override {}
  void finish(bool /*release*/) override {}
};

/// One recorded call. `Edges` and `Gradients` are arrays, or vectors when their number varies.
template <class G, class Edges, class Gradients, class Backward>
class Function final : public Node<G> {
 public:
  Function(Edges edges, Gradients gradients, Backward backward)
      : edges_(std::move(edges)), gradients_(std::move(gradients)), backward_(std::move(backward)) {
    this->connect(edges_, gradients_);
  }
  ~Function() override { release(); }

 private:
  void propagate(const Flow<G>& flow) override { (*backward_)(flow); }

  void finish(bool release_graph) override {
    for (auto& gradient : gradients_) gradient = G{};
    if (release_graph) release();
  }

  void release() {
    backward_.reset();
    this->disconnect();
    this->expire(
        "an earlier backward pass has freed this graph; detach values that are carried from one "
        "step to the next, or ask the first pass to keep the graph");
  }

  Edges edges_;
  Gradients gradients_;
  std::optional<Backward> backward_;
};

/// Records a call with the given inputs; `backward(flow)` will add to their gradients.
template <class G, std::size_t Outputs = 1, class Edges, class Backward>
std::shared_ptr<Node<G>> record(Edges inputs, Backward backward) {
  using Gradients = std::array<G, Outputs>;
  return make_cached<Function<G, Edges, Gradients, Backward>>(std::move(inputs), Gradients{},
                                                              std::move(backward));
}

/// One backward pass. A node is deeper than all its inputs, so going from the deepest up reaches
/// each node after all its users, with no search beforehand.
template <class G>
class Pass {
 public:
  explicit Pass(bool keep_graph) : keep_graph_(keep_graph) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  // A pass that failed must leave no half-summed gradients for the next one to find.
  ~Pass() {
    if (current_) settle(*current_, false);
    for (auto& waiting : queue_) settle(*waiting.node, false);
  }

  /// Unless it is waiting already. The deepest goes first.
  void enqueue(const std::shared_ptr<Node<G>>& node, std::size_t depth) {
    if (node->queued_) return;
    queue_.push_back({depth, node});
    node->queued_ = true;
    std::ranges::push_heap(queue_, {}, &Waiting::depth);
  }

  /// Adds `seed` to the gradient of `root` and carries it back. Calls `passed` after each node.
  template <class Seed, class Passed>
  void run(const Edge<G>& root, Seed&& seed, Passed passed) {
    if (!root) {
      throw GraphError(
          "the value does not depend on anything that requires a gradient, or was computed under "
          "NoGrad");
    }
    const NoGrad no_grad;
    *Flow<G>{{}, {&root, 1}, keep_graph_}.input(0) += std::forward<Seed>(seed);
    enqueue(root.node, root.node->depth_);
    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_, {}, &Waiting::depth);
      current_ = std::move(queue_.back().node);
      queue_.pop_back();
      if (current_->expired_) throw GraphError(current_->expired_);
      for (const auto& edge : current_->edges_) {
        if (edge) enqueue(edge.node, edge.node->depth_);
      }
      current_->propagate({current_->gradients_, current_->edges_, keep_graph_});
      passed(std::as_const(*current_));
      settle(*std::exchange(current_, nullptr), !keep_graph_);
    }
  }

 private:
  struct Waiting {
    std::size_t depth;
    std::shared_ptr<Node<G>> node;
  };

  static void settle(Node<G>& node, bool release) {
    node.queued_ = false;
    node.finish(release);
  }

  bool keep_graph_;
  std::vector<Waiting> queue_;
  std::shared_ptr<Node<G>> current_;
};

/// Adds `seed` to the gradient of `root` and carries it back to every leaf.
template <class G, class Seed>
void backward(const Edge<G>& root, Seed&& seed, bool keep_graph = false) {
  Pass<G>(keep_graph).run(root, std::forward<Seed>(seed), [](const Node<G>&) {});
}

}  // namespace ferry::autograd
