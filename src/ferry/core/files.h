#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace ferry {

/// All the bytes of a file, or of a pipe.
std::string read_file(const std::filesystem::path& path);

/// Replaces `path` with the pieces, one after another. Whatever happens, even a crash or a full
/// disk, the file is afterwards either the old one or the whole new one.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  write_file(path, std::span(&bytes, 1));
}

}  // namespace ferry
