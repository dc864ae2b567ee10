// The small models and the data of make_pytorch_results.py.
#pragma once

#include <ferry/models/model.h>

#include "support.h"

namespace ferry::test {

inline const std::vector<models::Ids> sources{{4, 5, 6}, {6}, {5, 1, 4, 4, 6}, {}, {4, 6}};
inline const std::vector<models::Ids> targets{{5, 4}, {7, 1, 6, 4, 5}, {}, {6, 6, 7}, {4, 7}};

inline Tensor text_ids() {
  return tensor<Index>({{0, 3, 1}, {4, 4, 2}, {2, 0, 3}, {1, 2, 0}, {3, 1, 4}});
}

inline const Archive& pytorch() {
  static const Archive results = read_safetensors(data_file("models/pytorch.safetensors"));
  return results;
}

struct Example {
  std::string name;

  /// The model's file, as PyTorch would write it.
  Archive file() const {
    Archive archive{{}, {{"ferry", pytorch().metadata.at(name)}}, name};
    const std::string prefix = name + "/param/";
    for (const auto& [key, value] : pytorch().tensors) {
      if (key.starts_with(prefix)) archive.tensors.push_back({key.substr(prefix.size()), value});
    }
    return archive;
  }

  template <class Net>
  Net model() const {
    return std::get<Net>(models::from_archive(file()));
  }

  Tensor operator[](const std::string& key) const {
    const auto found = std::ranges::find(pytorch().tensors, name + '/' + key, &NamedTensor::name);
    REQUIRE(found != pytorch().tensors.end());
    return found->tensor;
  }
};

template <class Net>
std::vector<Example> examples() {
  std::vector<Example> found;
  for (const std::string& name : pytorch().metadata | std::views::keys) {
    if (name.starts_with(std::same_as<Net, models::CharRnn> ? "char-rnn" : "seq2seq")) {
      found.push_back({name});
    }
  }
  REQUIRE(found.size() >= 3);
  return found;
}

/// Runs `body(example, model)` for each example of a kind, on each device.
template <class Net>
void for_each_example(const std::function<void(const Example&, Net&)>& body) {
  for_each_device([&](Device device) {
    for (const Example& example : examples<Net>()) {
      INFO(example.name);
      Net model = example.model<Net>();
      body(example, model.to(device));
    }
  });
}

}  // namespace ferry::test
