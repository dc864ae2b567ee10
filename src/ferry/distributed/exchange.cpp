#include <ferry/core/error.h>
#include <ferry/core/map_batch.h>
#include <ferry/core/plugins.h>
#include <ferry/distributed/exchange.h>
#include <ferry/distributed/ranks.h>
#include <ferry/distributed/team.h>

namespace ferry::distributed {
namespace {

constexpr std::string_view gpu_prefix = "cuda:";

/// A gradient of this size is summed where it lies, and smaller ones are copied together. The host
/// waits for a GPU before each bucket, so it gets fewer.
std::size_t bucket_bytes(Device place) { return place.is_host() ? 1 << 20 : 16 << 20; }

GpuSums* connect_gpus(Device gpu) {
  Team& team = Team::get();
  const auto open = reinterpret_cast<decltype(&ferry_nccl)>(plugin_entry("nccl", "ferry_nccl"));
  GpuSums* sums = open(transport_version, std::stoi(gpu.name().substr(gpu_prefix.size())));
  if (!sums) fail("the NCCL plug-in belongs to another version of ferry");

  // NCCL may hang on this.
  const auto buses = team.gather("connecting GPUs", team.machines()[team.rank()] + sums->bus());
  for (int rank = 0; rank < team.size(); ++rank) {
    if (const auto first = std::ranges::find(buses, buses[rank]) - buses.begin(); first < rank) {
      fail(team.name(first), " and ", team.name(rank),
           " have the same GPU, and each needs its own");
    }
  }
  sums->connect(ranks::broadcast(ranks::is_first() ? sums->invitation() : ""), team.rank(),
                team.size());
  return sums;
}

}  // namespace

Route Route::agree(const std::vector<Tensor>& parameters) {
  const Device first = parameters.front().device();
  const bool on_one_gpu =
      first.name().starts_with(gpu_prefix) &&
      std::ranges::all_of(parameters, [first](const Tensor& p) { return p.device() == first; });
  const auto gpus = Team::get().gather("choosing a route", on_one_gpu ? first.name() : "");
  if (std::ranges::contains(gpus, "")) return {Device::cpu(), &Team::get().background_sums()};

  static auto* const connected = new std::map<std::vector<std::string>, GpuSums*>;
  GpuSums*& sums = (*connected)[gpus];
  if (!sums) sums = connect_gpus(first);
  return {first, sums};
}

Exchange::Exchange(const std::vector<Tensor>& parameters, Route route)
    : parameters_(parameters),
      route_(route),
      released_(parameters.size()),
      had_gradient_(parameters.size(), 0) {}

Exchange::~Exchange() {
  if (!under_way_.empty()) route_.sums->abandon();
}

void Exchange::release(std::size_t position) {
  released_[position] = true;
  const std::size_t full = bucket_bytes(route_.place);
  for (; next_ < parameters_.size() && released_[next_]; ++next_) {
    const Array& weight = parameters_[next_].array();
    if (weight.bytes() >= full) {
      send({next_});
      continue;
    }
    if (!small_.empty() && parameters_[small_.front()].dtype() != weight.dtype()) send_small();
    small_.push_back(next_);
    small_bytes_ += weight.bytes();
    if (small_bytes_ >= full) send_small();
  }
  if (next_ == parameters_.size() && !small_.empty()) send_small();
}

void Exchange::send_small() {
  small_bytes_ = 0;
  send(std::exchange(small_, {}));
}

/// As a vector that nothing else refers to.
Array Exchange::take_gradient(std::size_t position) {
  const Tensor& parameter = parameters_[position];
  const Shape flat{parameter.count()};
  if (!parameter.grad().defined()) return kernel::full(flat, 0, parameter.dtype(), route_.place);
  had_gradient_[position] = 1;
  const Array gradient = kernel::transfer(parameter.grad().array(), route_.place);
  parameter.clear_grad();
  return (gradient.is_exclusive() ? gradient : kernel::copy(gradient)).view(flat);
}

void Exchange::send(std::vector<std::size_t> positions) {
  std::vector<Array> parts(positions.size());
  std::ranges::transform(positions, parts.begin(), [this](auto at) { return take_gradient(at); });
  const Array values = parts.size() == 1 ? parts.front() : kernel::cat(parts, 0);
  under_way_.push_back({std::move(positions), values});
  route_.place.synchronize();
  route_.sums->start({values.address(), static_cast<std::size_t>(values.count()), values.dtype()});
}

void Exchange::finish(std::string_view anywhere, double divisor) {
  route_.sums->finish();
  const std::vector<Bucket> buckets = std::exchange(under_way_, {});
  kernel::MapBatch batch;
  for (const Bucket& bucket : buckets) {
    batch.add<formula::Divide>({&bucket.values}, bucket.values, divisor);
  }
  batch.run();
  for (const auto& [positions, values] : buckets) {
    for (Index at = 0; const std::size_t position : positions) {
      const Tensor& parameter = parameters_[position];
      if (anywhere[position] != 0) {
        parameter.set_grad(Tensor(values.narrow(0, at, parameter.count()).view(parameter.shape())));
      }
      at += parameter.count();
    }
  }
}

}  // namespace ferry::distributed
