#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ferry {

/// A file or a pipe, read once from its start.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  /// A pipe has none.
  std::optional<std::uint64_t> size() const { return size_; }
  /// Returns how many bytes it has read, which is fewer than `count` only at the end.
  std::size_t read(void* place, std::size_t count);
  /// Takes memory only for the bytes that really come.
  std::string read_up_to(std::size_t count);

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::optional<std::uint64_t> size_;
};

/// All the bytes of a file, or of a pipe.
inline std::string read_file(const std::filesystem::path& path) {
  return InputFile(path).read_up_to(SIZE_MAX);
}

/// Replaces `path` with the pieces, one after another. Whatever happens, even a power cut or a
/// full disk, the file is afterwards either the old one or the whole new one.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  write_file(path, std::span(&bytes, 1));
}

}  // namespace ferry
