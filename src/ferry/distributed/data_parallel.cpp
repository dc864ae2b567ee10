#include <ferry/autograd/leaves_first.h>
#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/random.h>
#include <ferry/distributed/data_parallel.h>
#include <ferry/distributed/exchange.h>
#include <ferry/distributed/team.h>
#include <ferry/ops/create.h>
#include <ferry/ops/elementwise.h>

#include <cmath>
#include <cstring>
#include <numeric>

namespace ferry {
namespace {

using distributed::Exchange;
using distributed::Route;
using Node = autograd::Node<Gradient>;

void check_part(const Tensor& loss, double weight) {
  if (!(weight >= 0 && std::isfinite(weight))) {
    fail("DataParallel: the weight must be 0 or more, not ", weight);
  }
  if (weight > 0 && loss.count() != 1) {
    fail("DataParallel: the loss must have one element, but its shape is ", loss.shape());
  }
}

void require_same_model(const std::vector<NamedTensor>& parameters) {
  std::map<std::string, std::string> kinds;
  for (const auto& [name, parameter] : parameters) {
    kinds["the parameter " + name] = text_of(parameter.shape(), ' ', parameter.dtype(),
                                             parameter.requires_grad() ? "" : " frozen");
  }
  ranks::require_same(kinds);
}

/// What ranks tell each other beside the gradients.
struct Tally {
  /// Of all ranks. `had_gradient` comes to mark the parameters that had one on any.
  Tally combined(std::string& had_gradient) const {
    const std::string mine = std::string(reinterpret_cast<const char*>(this), sizeof *this);
    Tally all{};
    for (const std::string& text :
         distributed::Team::get().gather("DataParallel::backward", mine + had_gradient)) {
      Tally one{};
      std::memcpy(&one, text.data(), sizeof one);
      all = {all.loss + one.loss, all.weight + one.weight, std::max(all.drawn, one.drawn)};
      std::ranges::transform(had_gradient, text.substr(sizeof one), had_gradient.begin(),
                             std::bit_or<char>{});
    }
    return all;
  }

  double loss, weight;
  std::uint64_t drawn;  ///< the position of the random stream
};

/// What the ranks have agreed on. It holds until the model is moved, converted, frozen or thawed.
class Plan {
 public:
  /// Gradients go in the order in which, on the whole, the ranks' graphs finish them.
  Plan(const std::vector<Tensor>& trained, const std::vector<const Node*>& leaves)
      : route(Route::agree(trained)) {
    std::vector<double> turns;
    for (const Tensor& parameter : trained) {
      nodes_.push_back(parameter.origin().node);
      const auto found = std::ranges::find(leaves, nodes_.back().get());
      turns.push_back(found == leaves.end() ? 0 : found - leaves.begin());
    }
    turns = ranks::sum(std::move(turns));
    std::vector<std::size_t> order(trained.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&turns](std::size_t i) { return std::pair(turns[i], i); });
    for (const std::size_t i : order) {
      positions_[nodes_[i].get()] = parameters.size();
      parameters.push_back(trained[i]);
    }
  }

  /// A parameter gets a new node when it is moved or converted.
  bool holds_for(const std::vector<Tensor>& trained) const {
    return std::ranges::equal(nodes_, trained, {}, {},
                              [](const Tensor& parameter) { return parameter.origin().node; });
  }

  std::size_t position_of(const Node* leaf) const {
    const auto found = positions_.find(leaf);
    if (found == positions_.end()) {
      fail(
          "DataParallel: the loss depends on a parameter that is not in its model, and whose "
          "gradient would differ between ranks; pass all modules with std::tie, or freeze that "
          "one");
    }
    return found->second;
  }

  Route route;
  std::vector<Tensor> parameters;

 private:
  std::vector<std::shared_ptr<Node>> nodes_;
  std::unordered_map<const Node*, std::size_t> positions_;
};

}  // namespace

/// Gradients add up as those of loss * weight, and are divided once the whole weight is known.
class DataParallel::State {
 public:
  explicit State(std::vector<NamedTensor> parameters) : parameters_(std::move(parameters)) {
    if (parameters_.empty()) fail("DataParallel: the model has no parameters");
    if (ranks::count() == 1) return;
    require_same_model(parameters_);
    // By name, since ranks may list them in different orders.
    std::ranges::sort(parameters_, {}, &NamedTensor::name);
    for (const auto& [name, parameter] : parameters_) {
      const Tensor first = ranks::broadcast(parameter);
      if (!ranks::is_first()) parameter.assign(first);
    }
    const Generator stream = ranks::broadcast(default_generator());
    if (is_unseeded()) default_generator() = stream;
  }

  void accumulate(const Tensor& loss, double weight) {
    if (weight > 0) take_in(loss, weight).backward();
  }

  Mean backward(const Tensor& loss, double weight) {
    if (ranks::count() > 1) return together(loss, weight);
    if (weight > 0 && batch_.weight == 0) {
      loss.backward();
      return {loss.detach(), weight};
    }
    accumulate(loss, weight);
    const Batch batch = close_batch();
    if (batch.weight == 0) return {scalar(0), 0};
    for (const Tensor& parameter : trained()) {
      if (parameter.grad().defined()) parameter.set_grad(parameter.grad() / batch.weight);
    }
    return {batch.loss / batch.weight, batch.weight};
  }

 private:
  /// This rank's parts since the last `backward`.
  struct Batch {
    Tensor loss{};
    double weight = 0;
    std::vector<std::pair<Tensor, Tensor>> set_aside{};  ///< parameters' gradients from before it
  };

  std::vector<Tensor> trained() const {
    std::vector<Tensor> found;
    for (const auto& [name, parameter] : parameters_) {
      if (parameter.requires_grad()) found.push_back(parameter);
    }
    return found;
  }

  Tensor scalar(double value) const {
    return full({}, value, {promote(parameters_.front().tensor.dtype(), DType::float32)});
  }

  /// Returns what to differentiate.
  Tensor take_in(const Tensor& loss, double weight) {
    if (batch_.weight == 0) {
      for (const Tensor& parameter : trained()) {
        if (parameter.grad().defined()) batch_.set_aside.emplace_back(parameter, parameter.grad());
        parameter.clear_grad();
      }
    }
    Tensor sum = loss * weight;
    batch_.loss = batch_.loss.defined() ? batch_.loss + sum.detach() : sum.detach();
    batch_.weight += weight;
    return sum;
  }

  /// Earlier gradients come back with the batch's weight, so that dividing leaves them as they
  /// were.
  Batch close_batch() {
    Batch batch = std::exchange(batch_, {});
    for (const auto& [parameter, earlier] : batch.set_aside) {
      const Tensor weighted = earlier * batch.weight;
      parameter.set_grad(parameter.grad().defined() ? parameter.grad() + weighted : weighted);
    }
    return batch;
  }

  Mean together(const Tensor& loss, double weight) {
    const Tensor sum = weight > 0 ? take_in(loss, weight) : Tensor();
    const Batch batch = close_batch();
    autograd::LeavesFirst<Gradient> pass(sum.defined() ? sum.origin() : Edge{});
    const std::vector<const Node*> leaves = pass.leaves();
    const Plan& plan = plan_for(leaves);

    Exchange exchange(plan.parameters, plan.route);
    std::vector<bool> in_graph(plan.parameters.size());
    for (const Node* leaf : leaves) in_graph[plan.position_of(leaf)] = true;
    for (std::size_t position = 0; position < in_graph.size(); ++position) {
      if (!in_graph[position]) exchange.release(position);
    }
    try {
      if (sum.defined()) {
        std::move(pass).backward(ones_like(sum).array(), [&](const Node& leaf) {
          exchange.release(plan.position_of(&leaf));
        });
      }
    } catch (const autograd::GraphError& error) {
      fail("backward: ", error.what());
    }

    std::string had_gradient = exchange.had_gradient();
    std::uint64_t& drawn = default_generator().position;
    const Tally all =
        Tally{batch.weight > 0 ? batch.loss.item() : 0, batch.weight, drawn}.combined(had_gradient);
    drawn = all.drawn;  // shares take different numbers of draws, and the next shuffle must agree
    exchange.finish(had_gradient, all.weight > 0 ? all.weight : 1);
    return {scalar(all.weight > 0 ? all.loss / all.weight : 0), all.weight};
  }

  const Plan& plan_for(const std::vector<const Node*>& leaves) {
    const std::vector<Tensor> now = trained();
    if (plan_ && plan_->holds_for(now)) return *plan_;
    require_same_model(parameters_);
    if (now.empty()) fail("DataParallel: all parameters are frozen");
    return plan_.emplace(now, leaves);
  }

  std::vector<NamedTensor> parameters_;
  Batch batch_;
  std::optional<Plan> plan_;
};

DataParallel::DataParallel(const std::vector<NamedTensor>& parameters, int /*not the template*/)
    : state_(std::make_unique<State>(parameters)) {}

DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

DataParallel::Mean DataParallel::backward(const Tensor& loss, double weight) {
  check_part(loss, weight);
  return state_->backward(loss, weight);
}

void DataParallel::accumulate(const Tensor& loss, double weight) {
  check_part(loss, weight);
  state_->accumulate(loss, weight);
}

}  // namespace ferry
