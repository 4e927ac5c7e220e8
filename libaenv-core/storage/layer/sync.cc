#include "storage/layer/sync.h"

#include <sys/file.h>

#include <array>

#include "base/error.h"

namespace aenv::layer {

void sync_sealed(const Path& path) {
  const UniqueFd file = open_file(path, O_RDONLY);
  // The file lock keeps another process from syncing, and seeming to succeed, between our failed sync and
  // write_again. The wait is bounded, because the holder may be a stopped process.
  const Deadline deadline = Deadline::after(std::chrono::seconds(10));
  while (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && !deadline.passed())
    ::usleep(200);
  // Unlock explicitly: a child that another thread is starting shares the descriptor, and would keep the
  // lock.
  const ScopeExit unlock([&] { ::flock(file.get(), LOCK_UN); });
  // Some filesystems that can hold a layer cannot sync, and have no need to.
  if (::fsync(file.get()) == 0 || errno == EINVAL || errno == EROFS) return;
  const int error = errno;
  write_again(path);
  throw system_error(error, "syncing " + path.native());
}

void write_again(const Path& path) try {
  const UniqueFd file = open_file(path, O_RDWR);
  std::array<std::byte, 64 * kKiB> buffer;
  const uint64_t size_bytes = size_of(file.get(), path.native());
  for (uint64_t at = 0; at < size_bytes; at += buffer.size()) {
    // Holes need no writing, and there may be no room to fill them.
    if (::lseek(file.get(), static_cast<off_t>(at), SEEK_DATA) >= static_cast<off_t>(at + buffer.size()))
      continue;
    const MutableBytes part = MutableBytes(buffer).first(std::min<uint64_t>(buffer.size(), size_bytes - at));
    pread_exact(file.get(), part, at, path.native());
    pwrite_all(file.get(), part, at, path.native());
  }
} catch (const Error& error) {
  throw Error(ErrorCode::kDamaged, fmt::format("a sync failed, and then writing again: {}", error.what()),
              EIO);
}

}  // namespace aenv::layer
