// Names, saving and loading.
#include <ferry/backends/sim/sim.h>
#include <ferry/core/files.h>
#include <ferry/core/limits.h>
#include <sys/resource.h>

#include <csignal>

#include "inputs.h"
#include "language_model.h"

namespace ferry::test {
namespace {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

template <class Nest>
std::string names_in(const Nest& nest) {
  std::string names;
  for (const auto& named : state_dict(nest)) names += (names.empty() ? "" : " ") + named.name;
  return names;
}

/// A path in a folder of its own.
struct File {
  TemporaryFolder folder;
  std::filesystem::path path = folder / "model.safetensors";
};

TEST_CASE("names are PyTorch's") {
  CHECK(names_in(LanguageModel::from_seed(1)) ==
        "embedding.weight rnn.weight_ih_l0 rnn.weight_hh_l0 rnn.bias_ih_l0 rnn.bias_hh_l0 "
        "blocks.0.linear.weight blocks.0.scale.factors blocks.1.linear.weight "
        "blocks.1.scale.factors output.weight output.bias");
  class Private {
    std::map<std::string, std::optional<Tensor>> parts_{{"a", ones({})}, {"b", {}}};
    FERRY_MEMBERS(parts_);
  };
  CHECK(names_in(Private()) == "parts.a");
}

TEST_CASE_FIXTURE(File, "a model goes from any device to any device, with its tie and metadata") {
  for_each_device([&](Device from) {
    auto saved = LanguageModel::from_seed(1);
    save(path, saved.to(from), {{"note", "caf\u00e9 \"\n"}});
    const std::string bytes = read_file(path);
    CHECK(contains(bytes, {R"(\"tied\":{\"output.weight\":\"embedding.weight\"})"}));
    CHECK(!contains(bytes, {R"("output.weight":)"}));

    for_each_device([&](Device onto) {
      auto model = LanguageModel::from_seed(2);
      const Tensor handle = model.to(onto).output.weight;
      model.loss(0);  // so that a back end has cached the old weights
      CHECK(load(path, model).at("note") == "caf\u00e9 \"\n");
      CHECK(near_state(model, saved, 0));
      CHECK(near(model.loss(0), saved.loss(0)));
      CHECK(model.embedding.weight.identity() == handle.identity());
      for (const auto& named : state_dict(model)) CHECK(named.tensor.device() == onto);
    });
  });
}

TEST_CASE_FIXTURE(File, "every dtype and layout survives a file") {
  const Tensors saved{tensor<bool>({true, false, true}),         tensor<std::int32_t>(-7),
                      tensor<Index>({(Index{1} << 60) + 1}),     transpose(randn({2, 3})),
                      tensor<double>({0.1, -inf, not_a_number}), zeros({0, 2})};
  save(path, saved);
  Tensors loaded(saved.size());
  load(path, loaded);
  CHECK(near_state(loaded, saved, 0));
  for (std::size_t i = 0; i < saved.size(); ++i) CHECK(loaded[i].dtype() == saved[i].dtype());
  CHECK(loaded[2].item<Index>() == saved[2].item<Index>());
}

/// A leaf of any dtype and layout, which may be empty, a parameter, or tied to an earlier one.
struct RandomLeaf {
  void draw(std::vector<const Parameter*>& earlier) {
    const Device device = coin() ? Device::cpu() : Device::sim();
    if (coin()) buffer = Sample(pick_shape(), {all_dtypes[pick(0, 4)], device}).tensor;
    if (coin()) return;
    if (!earlier.empty() && pick(0, 2) == 0) {
      weight.tie(*earlier[pick(0, std::ssize(earlier) - 1)]);
    } else {
      weight = Parameter(Sample(pick_shape(), {floating_dtypes[pick(0, 1)], device}).tensor);
    }
    earlier.push_back(&weight);
  }

  Tensor buffer;
  Parameter weight;
  FERRY_MEMBERS(buffer, weight);
};

template <class Part>
struct RandomBranch {
  void draw(std::vector<const Parameter*>& earlier) {
    list.resize(pick(0, 2));
    for (Part& part : list) part.draw(earlier);
    for (const char* key : {"a", "ü \""}) {
      if (coin()) named[key].draw(earlier);
    }
    if (coin()) (pointer = std::make_unique<Part>())->draw(earlier);
    if (coin()) either.template emplace<Part>().draw(earlier);
  }

  std::vector<Part> list;
  std::map<std::string, Part> named;
  std::unique_ptr<Part> pointer;
  std::variant<int, Part> either;
  FERRY_MEMBERS(list, named, pointer, either);
};

auto random_nest(std::uint64_t seed) {
  const ScopedStream stream({seed});
  RandomBranch<RandomBranch<RandomLeaf>> nest;
  std::vector<const Parameter*> earlier;
  nest.draw(earlier);
  return nest;
}

/// Each tensor's name and dtype, and the first name that it goes by.
std::string structure_of(const std::vector<NamedTensor>& tensors) {
  std::map<const void*, std::string> first_names;
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text +=
        text_of(name, tensor.dtype(), first_names.emplace(tensor.identity(), name).first->second);
  }
  return text;
}

TEST_CASE_FIXTURE(File, "random nests keep their values, dtypes and ties through moves and files") {
  for_each_device([&](Device device) {
    for (std::uint64_t seed = 0; seed < 25; ++seed) {
      INFO("seed ", seed);
      const auto original = random_nest(seed);
      const auto check_equal = [&](const auto& nest) {
        CHECK(near_state(nest, original, 0));
        CHECK(structure_of(state_dict(nest)) == structure_of(state_dict(original)));
        for (const auto& named : state_dict(nest)) CHECK(named.tensor.device() == device);
      };
      auto nest = random_nest(seed);
      to(device, nest);
      check_equal(nest);

      save(path, nest);
      for (const auto& named : state_dict(nest)) named.tensor.assign(zeros({}));
      load(path, nest);
      check_equal(nest);
    }
  });
}

TEST_CASE_FIXTURE(File, "F16 and BF16 are read exactly") {
  write_file(path, safetensors(R"({"0":{"dtype":"F16","shape":[7],"data_offsets":[0,14]},)"
                               R"("1":{"dtype":"BF16","shape":[3],"data_offsets":[14,20]}})",
                               bytes_of<std::uint16_t>({0x3c00, 0xc100, 0x7bff, 0x0001, 0x83ff,
                                                        0xfc00, 0x7e00, 0x3f80, 0xc049, 0x7f80})));
  std::pair<Parameter, Tensor> nest{zeros({7}, {DType::float64}), Tensor()};
  load(path, nest);
  CHECK(same(nest.first, {1, -2.5, 65504, 0x1p-24, -1023 * 0x1p-24, -inf, not_a_number}));
  CHECK(same(nest.second, {1, -3.140625, inf}));
  CHECK(nest.first.dtype() == DType::float64);
}

TEST_CASE_FIXTURE(File, "training resumes exactly from a saved optimizer") {
  const nn::Schedule schedule = nn::cosine_decay(8);
  for (const nn::Rule& rule :
       {nn::Rule::of(nn::AdamWOptions{.lr = 0.1, .schedule = schedule}),
        nn::Rule::of(nn::SGDOptions{.lr = 0.1, .momentum = 0.9, .schedule = schedule}),
        nn::Rule::of(nn::RMSpropOptions{.momentum = 0.5})}) {
    for_each_device([&](Device device) {
      auto model = LanguageModel::from_seed(1);
      nn::Optimizer optimizer(model.to(device), rule);
      train(model, optimizer, 3);
      save(path, std::tie(model, optimizer));
      train(model, optimizer, 4);

      auto resumed = LanguageModel::from_seed(2);
      nn::Optimizer resumed_optimizer(resumed, rule);
      load(path, std::tie(resumed, resumed_optimizer));
      resumed.to(device);
      train(resumed, resumed_optimizer, 4);
      CHECK(near_state(std::tie(resumed, resumed_optimizer), std::tie(model, optimizer), 0));
    });
  }
}

TEST_CASE_FIXTURE(File, "the loaded state of a frozen parameter waits until it is thawed") {
  auto model = LanguageModel::from_seed(1), resumed = LanguageModel::from_seed(1);
  nn::Adam adam(model, {.lr = 0.1}), resumed_adam(resumed.freeze(), {.lr = 0.1});
  train(model, adam, 2);
  save(path, adam);
  load(path, resumed_adam);
  train(model, adam, 2);
  train(resumed.to(Device::sim()).freeze(false), resumed_adam, 2);
  CHECK(near_state(resumed_adam, adam));
}

TEST_CASE("a name that is missing only for its prefix is pointed out") {
  nn::Linear layer(2, 2);
  CHECK_FAILS(load(Archive{state_dict(std::tie(layer))}, layer), "no 'weight'", "has '0.weight'");
}

TEST_CASE("loading from live tensors copies them") {
  auto source = LanguageModel::from_seed(1), target = LanguageModel::from_seed(2);
  load(Archive{state_dict(source)}, target);
  for (const auto& named : state_dict(source)) named.tensor.assign(zeros({}));
  CHECK(near_state(target, LanguageModel::from_seed(1), 0));
}

TEST_CASE("a tied weight loads from either one of its names") {
  for (const char* left_out : {"embedding.weight", "output.weight"}) {
    auto source = LanguageModel::from_seed(1), target = LanguageModel::from_seed(2);
    Archive archive{state_dict(source)};
    std::erase_if(archive.tensors,
                  [&](const NamedTensor& named) { return named.name == left_out; });
    load(archive, target);
    CHECK(near_state(target, source, 0));
  }
}

TEST_CASE("weights that do not fit are refused, and the model is unchanged") {
  auto model = LanguageModel::from_seed(1);
  const auto other = state_dict(LanguageModel::from_seed(2));
  const auto with = [&](const std::string& name, const Tensor& value) {
    Archive archive{other};
    std::erase_if(archive.tensors, [&](const NamedTensor& named) { return named.name == name; });
    if (value.defined()) archive.tensors.push_back({name, value});
    return archive;
  };
  CHECK_FAILS(load(with("output.bias", {}), model), "no 'output.bias'");
  CHECK_FAILS(load(with("extra", ones({1})), model), "no place for 'extra'");
  CHECK_FAILS(load(with("output.bias", ones({8})), model), "'output.bias'", "[8]", "[7]");
  CHECK_FAILS(load(with("output.bias", arange(7)), model), "'output.bias'", "int64");
  CHECK_FAILS(load(with("output.weight", ones({7, 4})), model), "tied", "differ");
  model.to(Device::sim());
  {
    const sim::MemoryLimit limit(600);
    CHECK_THROWS_AS(load(Archive{other}, model), OutOfMemory);
  }
  CHECK(near_state(model, LanguageModel::from_seed(1), 0));

  load(with("output.bias", {}), model, {.strict = false});
  CHECK(same(model.embedding.weight, other.front().tensor));
  CHECK(same(model.output.bias, LanguageModel::from_seed(1).output.bias));
}

TEST_CASE_FIXTURE(File,
                  "a file that is cut short anywhere is refused, and the model is unchanged") {
  save(path, nn::Linear(2, 2));
  const std::string whole = read_file(path);
  nn::Linear layer(2, 2);
  const Tensor before = clone(layer.weight);
  for (auto size = std::ssize(whole) - 1; size >= 0; --size) {
    std::filesystem::resize_file(path, size);
    CHECK_FAILS(load(path, layer), path.string(), size > 8 ? "cut short" : "not a safetensors");
  }
  CHECK(same(layer.weight, before));
}

TEST_CASE_FIXTURE(File, "files that lie, or are newer or of another kind, are refused") {
  const auto read = [&](const std::string& bytes) {
    write_file(path, bytes);
    return read_safetensors(path);
  };
  std::map<std::string, Tensor> model{{"x", ones({2})}};
  for (const char* header : {R"({"x":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})",
                             R"({"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                             R"("__metadata__":{"ferry":"{\"format\":2}"}})"}) {
    write_file(path, safetensors(header, "12345678"));
    CHECK_FAILS(load(path, model), "cannot load");
    CHECK(same(model["x"], {1, 1}));
  }
  const auto entry = [](const char* dtype, const char* shape, const char* offsets) {
    return text_of(R"({"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets,
                   '}');
  };
  const auto one = [&](const char* dtype, const char* shape, const char* offsets) {
    return read(safetensors(R"({"x":)" + entry(dtype, shape, offsets) + '}', "12345678"));
  };
  const auto about = [&](const std::string& json) {
    return read(safetensors(R"({"__metadata__":{"ferry":")" + json + R"("}})"));
  };
  CHECK(one("F32", "[2]", "[0,8]").tensors.size() == 1);
  CHECK_FAILS(one("F32", "[3]", "[0,8]"), "'x'", "size in bytes");
  CHECK_FAILS(one("F32", "[1]", "[0,4]"), "4 bytes", "no tensor");
  CHECK_FAILS(one("F32", "[1]", "[4,8]"), "gap");
  CHECK_FAILS(one("F32", "[-2]", "[0,8]"), "'x'", "malformed shape");
  CHECK_FAILS(one("F32", "[2]", "[0]"), "malformed");
  CHECK_FAILS(one("F32", "[1000000000000]", "[0,4000000000000]"), "cut short");
  CHECK_FAILS(one("F32", "[4294967296,4294967296]", "[0,0]"), "too many elements");
  CHECK_FAILS(one("F8_E5M2", "[8]", "[0,8]"), "F8_E5M2");
  const std::string x = entry("F32", "[1]", "[0,4]");
  CHECK_FAILS(read(safetensors(R"({"a":)" + x + R"(,"b":)" + x + '}', "1234")), "overlaps");

  CHECK(read(safetensors(R"({"__metadata__":null})")).metadata.empty());
  CHECK(about(R"({\"format\":1})").tensors.empty());
  CHECK_FAILS(about(R"({\"format\":2})"), "format 2", "upgrade");
  CHECK_FAILS(about(R"({\"tied\":{\"a\":\"b\"}})"), "'a'", "'b'");
  CHECK_FAILS(about(std::string(100'000, '[')), "nested too deeply");
  CHECK_FAILS(about(std::string(limits::json_values, ',')), "too many values");
  CHECK(about(R"({\"a\":\"\\\")" + std::string(100, '[') + R"(\"})").tensors.empty());
  CHECK_FAILS(read(bytes_of<Index>({limits::header_bytes + 1}) + "{}"), "header", "limit");
  CHECK_FAILS(read(safetensors("{oops")), "not a JSON object");
  CHECK_FAILS(read("PK\3\4 as a zip archive starts"), "not a safetensors file");
  CHECK_FAILS(read_safetensors(folder / "missing"), "missing", "No such file");
  CHECK_FAILS(read_safetensors(folder.path()), "directory");
}

TEST_CASE_FIXTURE(File, "a pipe is checked as it is read") {
  // One that stays open never ends, so a reader that took all of it first would wait for ever.
  const auto read = [](const std::string& bytes, bool stays_open) {
    std::array<int, 2> ends{};
    REQUIRE(::pipe(ends.data()) == 0);
    const std::shared_ptr<void> closer(nullptr, [&](void*) {
      ::close(ends[0]);
      if (stays_open) ::close(ends[1]);
    });
    REQUIRE(::write(ends[1], bytes.data(), bytes.size()) == std::ssize(bytes));
    if (!stays_open) ::close(ends[1]);
    return read_safetensors(text_of("/dev/fd/", ends[0]));
  };
  save(path, Tensors{arange(3)});
  const std::string whole = read_file(path);
  CHECK(same(read(whole, false).tensors.at(0).tensor, arange(3)));
  CHECK_FAILS(read(whole.substr(0, 20), false), "cut short");
  CHECK_FAILS(read(whole.substr(0, whole.size() - 1), false), "cut short");
  CHECK_FAILS(read(whole + 'x', true), "no tensor");
  CHECK_FAILS(read("this is only text", true), "not a safetensors file");
  const std::string petabyte = safetensors(
      R"({"x":{"dtype":"F32","shape":[250000000000000],"data_offsets":[0,1000000000000000]}})");
  CHECK_FAILS(read(petabyte, true), "1000000.0 GB");
  CHECK_FAILS(read_safetensors("/dev/zero"), "not a safetensors file");
}

TEST_CASE_FIXTURE(File, "a save that fails leaves the old file whole, and nothing else") {
  save(path, nn::Linear(2, 2));
  const std::string before = read_file(path);
  const nn::Linear large(100, 100);
  CHECK_FAILS(save(path, large, {{"note", "\xff"}}), "UTF-8");
  CHECK_FAILS(save(folder / "missing" / "file", large), "missing", "No such file");
  CHECK_FAILS(save(folder.path(), large), "not a regular file");

  // A limit on the size of files stands for a full disk.
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  const Verdict refused = fails([&] { save(path, large); }, {"cannot write", path.string()});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  CHECK(refused);
  CHECK(read_file(path) == before);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

}  // namespace
}  // namespace ferry::test
