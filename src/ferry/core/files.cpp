#include <ferry/core/error.h>
#include <ferry/core/files.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

namespace ferry {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { (void)std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_with_errno(std::string_view action, const fs::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot ", action, " ", path.string(), ": ", cause);
}

bool write_and_sync(std::FILE* file, std::span<const std::string_view> pieces) {
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file) != 1) return false;
  }
  return std::fflush(file) == 0 && ::fsync(::fileno(file)) == 0;
}

}  // namespace

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_with_errno("read", path);
  std::string bytes;
  std::error_code no_size;
  if (const auto size = fs::file_size(path, no_size); !no_size) bytes.reserve(size);
  std::array<char, 1 << 14> block{};
  while (std::feof(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_with_errno("read", path);
  }
  return bytes;
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    fail("cannot write ", path.string(), ": it is not a regular file");
  }
  const fs::path target = fs::exists(old) ? fs::canonical(path) : path;  // through links
  const fs::path draft =
      text_of(target.string(), '.', std::hex, std::random_device{}(), ".partial");

  const File file(std::fopen(draft.c_str(), "wbxe"));
  if (!file) fail_with_errno("write", path);
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  if (!write_and_sync(file.get(), pieces) || std::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    fs::remove(draft, ignored);
    errno = cause;
    fail_with_errno("write", path);
  }
}

}  // namespace ferry
