#include "base/file_identity.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/error.h"

namespace aenv {
namespace {

int64_t nanoseconds_of(const statx_timestamp& time) {
  // The arithmetic is unsigned, so that an absurd time wraps around instead of overflowing.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

std::optional<FileIdentity> FileIdentity::of(const Path& path) {
  struct statx status {};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    fail_errno("{}", path.native());
  }
  return FileIdentity{
      .device = makedev(status.stx_dev_major, status.stx_dev_minor),
      .inode = status.stx_ino,
      .birth_time = (status.stx_mask & STATX_BTIME) != 0 ? nanoseconds_of(status.stx_btime) : 0,
      .size_bytes = status.stx_size,
      .modification_time = nanoseconds_of(status.stx_mtime),
      .change_time = nanoseconds_of(status.stx_ctime),
      .links = status.stx_nlink};
}

std::string FileIdentity::inode_stamp() const { return fmt::format("{:x}.{:x}", inode, birth_time); }

std::string FileIdentity::content_stamp() const {
  return fmt::format("{}.{:x}.{:x}", inode_stamp(), size_bytes, modification_time);
}

}  // namespace aenv
