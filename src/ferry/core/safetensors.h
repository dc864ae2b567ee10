// The safetensors file format, and what ferry adds in its metadata.
#pragma once

#include <ferry/core/tensor.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ferry {

/// The newest version of ferry's additions that this build reads, and the one that it writes.
inline constexpr int file_format = 1;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The key "ferry" holds a JSON object, to which saving adds "format" and "tied".
using Metadata = std::map<std::string, std::string>;

/// The contents of a file. Tied names are handles on one tensor, which the file stores once.
struct Archive {
  std::vector<NamedTensor> tensors;
  Metadata metadata{};
  std::string origin = "the archive";  ///< for messages: the file that it was read from
};

/// The tensors are on the CPU, and F16 and BF16 ones become float32.
Archive read_safetensors(const std::filesystem::path& path);

/// Atomic, as `write_file` is. The file records no device.
void write_safetensors(const std::filesystem::path& path, const Archive& archive);

}  // namespace ferry
