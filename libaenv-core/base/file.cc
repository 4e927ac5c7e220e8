#include "base/file.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/random.h"

namespace aenv {
namespace {

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : Path("."); }

void copy_atomically(const Path& from, const Path& to) {
  const UniqueFd source = open_file(from, O_RDONLY);
  AtomicFile copy(to);
  std::vector<std::byte> buffer(kMiB);
  while (const size_t count = read_some(source.get(), buffer, from.native())) {
    write_all(copy.fd(), {buffer.data(), count}, to.native());
  }
  copy.commit();
}

}  // namespace

UniqueFd open_file(const Path& path, int flags, mode_t mode) {
  const int fd = ::open(path.c_str(), flags | O_CLOEXEC, mode);
  if (fd < 0) fail_errno("{}", path.native());
  return UniqueFd(fd);
}

UniqueFd open_if_exists(const Path& path, int flags) {
  const int fd = ::open(path.c_str(), flags | O_CLOEXEC);
  if (fd < 0 && errno != ENOENT && errno != ENOTDIR) fail_errno("{}", path.native());
  return UniqueFd(fd);
}

bool path_exists(const Path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0) return true;
  if (errno == EIO || errno == ENOMEM) fail_errno("{}", path.native());
  return false;
}

uint64_t size_of(int fd, std::string_view what) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) fail_errno("{}", what);
  if (S_ISREG(status.st_mode)) return static_cast<uint64_t>(status.st_size);
  if (!S_ISBLK(status.st_mode)) fail(ErrorCode::kUsage, "{} is not a regular file or a block device", what);
  const off_t position = ::lseek(fd, 0, SEEK_CUR);
  const off_t end = ::lseek(fd, 0, SEEK_END);
  if (end < 0 || ::lseek(fd, position, SEEK_SET) < 0) fail_errno("{}", what);
  return static_cast<uint64_t>(end);
}

uint64_t size_of(const Path& path) {
  return size_of(open_file(path, O_RDONLY | O_NONBLOCK).get(), path.native());
}

std::string read_file(const Path& path, uint64_t limit_bytes) {
  return read_to_end(open_file(path, O_RDONLY).get(), path.native(), limit_bytes);
}

std::optional<std::string> read_file_if_exists(const Path& path, uint64_t limit_bytes) {
  const UniqueFd fd = open_if_exists(path, O_RDONLY);
  if (!fd) return std::nullopt;
  return read_to_end(fd.get(), path.native(), limit_bytes);
}

std::vector<std::string> list_directory(const Path& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), &::closedir);
  if (!folder && errno == ENOENT) return names;
  if (!folder) fail_errno("{}", path.native());
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(folder.get());
    if (entry == nullptr) break;
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  if (errno != 0 && errno != ENOENT) fail_errno("listing {}", path.native());
  std::sort(names.begin(), names.end());
  return names;
}

void make_directories(const Path& path, mode_t mode) {
  if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  if (errno == ENOENT && path.has_parent_path() && path.parent_path() != path) {
    make_directories(path.parent_path());
    if (::mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return;
  }
  fail_errno("making the folder {}", path.native());
}

void rename_path(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_errno("renaming {} to {}", from.native(), to.native());
}

bool link_or_copy(const Path& from, const Path& to) {
  if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno == EEXIST) return false;
  if (errno != EXDEV && errno != EPERM && errno != EMLINK && errno != EOPNOTSUPP) {
    fail_errno("linking {} to {}", from.native(), to.native());
  }
  if (path_exists(to)) return false;
  copy_atomically(from, to);
  return true;
}

void remove_tree(const Path& path) {
  std::error_code error;
  // Another process may be removing the same tree, or still adding to it.
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::filesystem::remove_all(path, error);
    if (error.value() != ENOENT && error.value() != ENOTEMPTY) break;
  }
  if (error && error.value() != ENOENT) throw system_error(error.value(), "removing " + path.native());
}

void sync_file(int fd, std::string_view what) {
  if (::fsync(fd) != 0) fail_errno("syncing {}", what);
}

void sync_path(const Path& path) { sync_file(open_file(path, O_RDONLY).get(), path.native()); }

AtomicFile::AtomicFile(Path destination, mode_t mode)
    : destination_(std::move(destination)),
      temporary_(folder_of(destination_) / (".tmp-" + random_hex(16))),
      fd_(::open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
  if (!fd_) fail_errno("creating {}", destination_.native());
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::commit(Durability durability) {
  if (durability == Durability::kPowerCut) sync_file(fd_.get(), destination_.native());
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0)
    fail_errno("creating {}", destination_.native());
  temporary_.clear();
  if (durability == Durability::kPowerCut) sync_path(folder_of(destination_));
}

void write_file_atomically(const Path& path, std::string_view content, Durability durability, mode_t mode) {
  AtomicFile file(path, mode);
  write_all(file.fd(), as_bytes(content), path.native());
  file.commit(durability);
}

}  // namespace aenv
