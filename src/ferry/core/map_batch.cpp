#include <ferry/core/map_batch.h>

namespace ferry::kernel {

void MapBatch::add(int formula, std::initializer_list<const Array*> outputs,
                   std::initializer_list<Operand> inputs) {
  if ((*outputs.begin())->count() == 0) return;
  for (const Array* output : outputs) outputs_.push_back(&arrays_.emplace_back(*output));
  for (const Operand& input : inputs) {
    inputs_.push_back(input.array ? Operand(arrays_.emplace_back(*input.array)) : input);
  }
  calls_.push_back({formula, outputs.size(), inputs.size()});
}

void MapBatch::run() const {
  std::vector<Map> maps;
  maps.reserve(calls_.size());
  std::span outputs = outputs_;
  std::span inputs = inputs_;
  for (const Call& call : calls_) {
    maps.push_back({call.formula, promote(outputs.front()->dtype(), DType::int32),
                    outputs.first(call.outputs), inputs.first(call.inputs)});
    outputs = outputs.subspan(call.outputs);
    inputs = inputs.subspan(call.inputs);
  }
  const auto device_of = [](const Map& call) { return call.outputs.front()->device(); };
  for (auto first = maps.begin(); first != maps.end();) {
    const auto last = std::find_if(
        first, maps.end(), [&](const Map& call) { return device_of(call) != device_of(*first); });
    device_of(*first).backend().map_many({first, last});
    first = last;
  }
}

}  // namespace ferry::kernel
