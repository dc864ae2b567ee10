// What all tests of the framework and above share.
#pragma once

#include <doctest/doctest.h>
#include <ferry/ferry.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <limits>
#include <string>
#include <vector>

namespace ferry::test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// A file in tests/. The variable is for programs that were built on another machine.
inline std::filesystem::path data_file(std::string_view name) {
  const char* moved = std::getenv("FERRY_TEST_DATA");
  return std::filesystem::path(moved ? moved : FERRY_TEST_DATA) / name;
}

/// The answer of a comparison, for CHECK, which prints `fault` when there is one.
struct [[nodiscard]] Verdict {
  std::string fault{};

  explicit operator bool() const { return fault.empty(); }
  friend std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
    return out << verdict.fault;
  }
};

/// Whether |actual - expected| <= tolerance (1 + |expected|) everywhere. NaN matches NaN.
inline Verdict near(const std::vector<double>& actual, const std::vector<double>& expected,
                    double tolerance = 1e-5) {
  if (actual.size() != expected.size()) {
    return {text_of(actual.size(), " elements, expected ", expected.size())};
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i], e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (std::isfinite(e) && std::abs(a - e) <= tolerance * (1 + std::abs(e))) continue;
    return {text_of(std::setprecision(17), "element ", i, " of ", actual.size(), " is ", a,
                    ", expected ", e)};
  }
  return {};
}

/// The same for tensors of one shape, on any devices and of any dtypes.
inline Verdict near(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5) {
  if (!actual.defined() || !expected.defined()) return {"a tensor is undefined"};
  if (actual.shape() != expected.shape()) {
    return {text_of("shape ", actual.shape(), ", expected ", expected.shape())};
  }
  return near(actual.to_vector<double>(), expected.to_vector<double>(), tolerance);
}

/// Against numbers in braces: `near(x, {{1, 2}, {3, 4}})`.
inline Verdict near(const Tensor& actual, const Literal<double>& expected,
                    double tolerance = 1e-5) {
  return near(actual, tensor<double>(expected), tolerance);
}

inline Verdict same(const Tensor& actual, const Tensor& expected) {
  return near(actual, expected, 0);
}
inline Verdict same(const Tensor& actual, const Literal<double>& expected) {
  return near(actual, expected, 0);
}

/// Whether two models, or other nests, hold the same names and near values.
template <class A, class B>
Verdict near_state(const A& actual, const B& expected, double tolerance = 1e-5) {
  const auto a = state_dict(actual), e = state_dict(expected);
  if (a.size() != e.size()) return {text_of(a.size(), " tensors, expected ", e.size())};
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].name != e[i].name) return {text_of("found ", a[i].name, ", expected ", e[i].name)};
    const Verdict verdict = near(a[i].tensor, e[i].tensor, tolerance);
    if (!verdict) return {text_of(a[i].name, ": ", verdict)};
  }
  return {};
}

inline Verdict contains(std::string_view text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (text.find(word) == std::string_view::npos) {
      return {text_of('"', word, "\" is not in \"", text, '"')};
    }
  }
  return {};
}

/// Whether `call` throws an E whose message has all the words.
template <class E = Error>
Verdict fails(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const E& error) {
    return contains(error.what(), words);
  } catch (const std::exception& error) {
    return {text_of("threw another type of exception: ", error.what())};
  }
  return {"did not throw"};
}

/// Checks that the expression throws a ferry::Error whose message has all the words.
#define CHECK_FAILS(expression, ...) \
  CHECK(::ferry::test::fails([&] { static_cast<void>(expression); }, {__VA_ARGS__}))

/// Every device present, or the one that FERRY_TEST_DEVICE names.
inline std::vector<Device> tested_devices() {
  const char* only = std::getenv("FERRY_TEST_DEVICE");
  return only ? std::vector{Device::parse(only)} : Device::all();
}

/// Runs `body` once for each of those, each time from the same seed.
inline void for_each_device(const std::function<void(Device)>& body) {
  for (const Device device : tested_devices()) {
    INFO("on ", device.name());
    manual_seed(1);
    body(device);
  }
}

/// The memory that this process really holds.
inline Index resident_bytes() {
  Index pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  REQUIRE(pages > 0);
  return pages * sysconf(_SC_PAGESIZE);
}

/// A new, empty folder that goes away with this object.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "ferry-test-XXXXXX";
    if (!mkdtemp(name.data())) fail("cannot make a folder like ", name);
    path_ = name;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

class [[nodiscard]] WithThreads {
 public:
  explicit WithThreads(int count) { set_threads(count); }
  ~WithThreads() { set_threads(usual_); }
  WithThreads(const WithThreads&) = delete;
  WithThreads& operator=(const WithThreads&) = delete;

 private:
  int usual_ = threads();
};

}  // namespace ferry::test
