#include <dirent.h>
#include <ferry/core/error.h>
#include <ferry/core/files.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>

namespace ferry {
namespace {

namespace fs = std::filesystem;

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

/// A new name is on the disk only once its folder is. Not every folder can be opened or synced.
bool sync_folder_of(const fs::path& file) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  const std::unique_ptr<DIR, int (*)(DIR*)> opened(::opendir(folder.c_str()), ::closedir);
  return !opened || ::fsync(::dirfd(opened.get())) == 0 || errno == EINVAL || errno == ENOTSUP;
}

}  // namespace

InputFile::InputFile(const fs::path& path)
    : path_(path), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  struct stat status{};
  if (!file_ || ::fstat(::fileno(file_.get()), &status) != 0) fail_with_errno("read", path);
  if (S_ISDIR(status.st_mode)) fail("cannot read ", path.string(), ": it is a directory");
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
}

std::size_t InputFile::read(void* place, std::size_t count) {
  if (count == 0) return 0;
  const std::size_t done = std::fread(place, 1, count, file_.get());
  if (std::ferror(file_.get()) != 0) fail_with_errno("read", path_);
  return done;
}

std::string InputFile::read_up_to(std::size_t count) {
  std::string bytes;
  bytes.reserve(std::min<std::uint64_t>(count, size_.value_or(0)));
  std::array<char, 1 << 14> block{};
  while (bytes.size() < count && std::feof(file_.get()) == 0) {
    bytes.append(block.data(), read(block.data(), std::min(block.size(), count - bytes.size())));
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

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(draft.c_str(), "wbxe"),
                                                             std::fclose);
  if (!file) fail_with_errno("write", path);
  if (fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  if (!write_and_sync(file.get(), pieces) || std::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    fs::remove(draft, ignored);
    errno = cause;
    fail_with_errno("write", path);
  }
  if (!sync_folder_of(target)) fail_with_errno("write", path);
}

}  // namespace ferry
