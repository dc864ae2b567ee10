#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/distributed/ranks.h>
#include <ferry/distributed/team.h>
#include <ferry/nn/device_check.h>
#include <ferry/ops/shape.h>

#include <cstring>

namespace ferry::ranks {
namespace {

using distributed::Team;

/// What goes before a tensor's elements.
struct Header {
  static Header of(const Tensor& x) {
    return x.defined() ? Header{x.shape(), x.dtype()} : Header{};
  }

  Shape shape{};
  std::optional<DType> dtype{};  ///< none for an undefined tensor
};

std::string as_text(const Tensor& x) {
  const Header header = Header::of(x);
  std::string text(sizeof header + (x.defined() ? x.array().bytes() : 0), 0);
  std::memcpy(text.data(), &header, sizeof header);
  if (x.defined()) kernel::download(x.array(), text.data() + sizeof header);
  return text;
}

Tensor from_text(const std::string& text) {
  Header header;
  std::memcpy(&header, text.data(), sizeof header);
  if (!header.dtype) return {};
  return Tensor(
      kernel::upload(text.data() + sizeof header, header.shape, *header.dtype, Device::cpu()));
}

Metadata broadcast_map(const Metadata& map) {
  Metadata received;
  auto next = map.begin();
  for (std::size_t left = broadcast(map.size()); left > 0; --left) {
    const auto entry = is_first() ? *next++ : Metadata::value_type();
    const std::string key = broadcast(entry.first);
    received[key] = broadcast(entry.second);
  }
  return received;
}

/// How this rank's values differ from those of the first; empty if they do not.
std::string difference(const Metadata& own, const Metadata& first) {
  const auto value = [](const Metadata& values, const std::string& name) {
    return values.contains(name) ? values.at(name) : "none";
  };
  for (const Metadata* names : {&first, &own}) {
    for (const auto& entry : *names) {
      const std::string& name = entry.first;
      const std::string expected = value(first, name);
      const std::string found = value(own, name);
      if (found == expected) continue;
      const Team& team = Team::get();
      constexpr std::size_t longest_shown = 60;
      if (std::max(found.size(), expected.size()) > longest_shown) {
        return text_of(team.name(0), " and ", team.name(mine()), " differ in ", name);
      }
      return text_of("the ranks differ in ", name, ": ", team.name(0), " has ", expected, ", and ",
                     team.name(mine()), " has ", found);
    }
  }
  return {};
}

/// This rank's GPU if it passes the check that `Device::best` makes, or else the CPU.
Device best_for_rank() {
  try {
    const Device gpu = Device::cuda(Team::get().local_rank());
    const auto passed = [](const DeviceFinding& finding) { return finding.fault.empty(); };
    return std::ranges::all_of(check_device(gpu), passed) ? gpu : Device::cpu();
  } catch (const Error&) {
    return Device::cpu();
  }
}

}  // namespace

int count() { return Team::get().size(); }
int mine() { return Team::get().rank(); }

int machines() {
  std::vector<std::string> names = Team::get().machines();
  std::ranges::sort(names);
  return static_cast<int>(std::unique(names.begin(), names.end()) - names.begin());
}

Range share(Index total) {
  if (total < 0) fail("ranks::share: cannot share out ", total, " things");
  const auto start = [total](Index rank) {
    return total / count() * rank + std::min<Index>(rank, total % count());
  };
  return {start(mine()), start(mine() + 1)};
}

Tensor share(const Tensor& batch, int axis) {
  const auto [begin, end] = share(batch.shape()[resolve_axis("ranks::share", axis, batch.shape())]);
  return count() == 1 ? batch : slice(batch, axis, begin, end);
}

Lengths share(const Lengths& lengths) {
  const auto [begin, end] = share(lengths.size());
  return {std::vector(lengths.begin() + begin, lengths.begin() + end), lengths.padding()};
}

Device device(std::string_view name) {
  if (count() == 1) return Device::parse(name);
  Team& team = Team::get();
  const auto choose = [&] {
    if (name == "cuda") return Device::cuda(team.local_rank());
    if (name != "auto") return Device::parse(name);
    static const Device best = best_for_rank();
    return best;
  };
  const Device chosen = choose();
  const auto kinds = team.gather("ranks::device", name != "auto"     ? "named"
                                                  : chosen.is_host() ? "cpu"
                                                                     : "gpu");
  // All would go at the pace of the one on the CPU.
  if (const auto without = std::ranges::find(kinds, "cpu");
      without != kinds.end() && std::ranges::contains(kinds, "gpu")) {
    fail(
        team.name(without - kinds.begin()),
        " has no working GPU of its own, and others have; start one rank for each GPU, or name the "
        "device");
  }
  return chosen;
}

Tensor sum(const Tensor& x) {
  if (x.dtype() == DType::boolean) fail("ranks::sum: cannot add bools; cast them first");
  if (count() == 1) return x.detach();
  const Array total = Array::empty(x.shape(), x.dtype(), Device::cpu());
  kernel::download(x.array(), total.address());
  Team::get().sum(text_of("ranks::sum of ", x.dtype()),
                  {total.address(), static_cast<std::size_t>(total.count()), total.dtype()});
  return Tensor(kernel::transfer(total, x.device()));
}

std::vector<double> sum(std::vector<double> values) {
  Team::get().sum("ranks::sum",
                  {reinterpret_cast<std::byte*>(values.data()), values.size(), DType::float64});
  return values;
}

bool any(bool condition) {
  if (count() == 1) return condition;
  return std::ranges::contains(Team::get().gather("ranks::any", condition ? "yes" : ""), "yes");
}

void barrier() { Team::get().broadcast("ranks::barrier", {}); }

std::vector<std::string> gather(std::string_view text) {
  return Team::get().gather("ranks::gather", text);
}

std::vector<Tensor> gather(const Tensor& x) {
  std::vector<Tensor> all;
  for (const std::string& text : Team::get().gather("ranks::gather of tensors", as_text(x))) {
    all.push_back(from_text(text));
  }
  return all;
}

void broadcast_bytes(std::span<std::byte> bytes) {
  Team::get().broadcast("ranks::broadcast", bytes);
}

std::string broadcast(std::string_view text) {
  std::string received(text);
  received.resize(broadcast(text.size()));
  broadcast_bytes(std::as_writable_bytes(std::span(received)));
  return received;
}

Tensor broadcast(const Tensor& x) {
  if (count() == 1) return x.detach();
  const auto [shape, dtype] = broadcast(Header::of(x));
  if (!dtype) return {};
  const Array values = is_first() ? kernel::contiguous(kernel::transfer(x.array(), Device::cpu()))
                                  : Array::empty(shape, *dtype, Device::cpu());
  broadcast_bytes({values.address(), values.bytes()});
  return is_first() ? x.detach() : Tensor(values);
}

Archive broadcast(const Archive& archive) {
  if (count() == 1) return archive;
  Archive received{{}, broadcast_map(archive.metadata), broadcast(archive.origin)};
  const std::size_t size = broadcast(archive.tensors.size());
  for (std::size_t i = 0; i < size; ++i) {
    const NamedTensor part = is_first() ? archive.tensors[i] : NamedTensor{};
    const auto is_tied = [&part](const NamedTensor& other) {
      return other.tensor.identity() == part.tensor.identity();
    };
    const auto original = broadcast(static_cast<std::size_t>(
        std::ranges::find_if(archive.tensors, is_tied) - archive.tensors.begin()));
    received.tensors.push_back({broadcast(part.name), original < i
                                                          ? received.tensors[original].tensor
                                                          : broadcast(part.tensor)});
  }
  return received;
}

void require_same(const std::map<std::string, std::string>& values) {
  if (count() == 1) return;
  for (const std::string& fault :
       Team::get().gather("ranks::require_same", difference(values, broadcast_map(values)))) {
    if (!fault.empty()) fail(fault);
  }
}

std::optional<std::string> give_up(std::string_view message) {
  try {
    return Team::get().give_up(message);
  } catch (const Error&) {  // it could not even join them
    return std::string(message);
  }
}

}  // namespace ferry::ranks
