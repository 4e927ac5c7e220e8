#include "base/fd.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>

#include "base/error.h"

namespace aenv {

UniqueFd checked_fd(int result, std::string_view doing) {
  if (result < 0) fail_errno("{}", doing);
  return UniqueFd(result);
}

Pipe make_pipe() {
  std::array<int, 2> fds{};
  if (::pipe2(fds.data(), O_CLOEXEC) != 0) fail_errno("making a pipe");
  return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

UniqueFd make_memory_file(const char* label, ByteView content) {
  UniqueFd fd = checked_fd(::memfd_create(label, MFD_CLOEXEC), "making a file in memory");
  pwrite_all(fd.get(), content, 0, label);
  return fd;
}

void set_nonblocking(int fd) {
  const int flags = ::fcntl(fd, F_GETFL);
  if (flags < 0 || ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0) fail_errno("setting O_NONBLOCK");
}

std::string fd_path(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

bool poll_until(std::span<pollfd> fds, Deadline deadline) {
  for (;;) {
    const int ready = ::poll(fds.data(), fds.size(), deadline.poll_timeout_ms());
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) fail_errno("poll");
    if (ready == 0 && deadline.passed()) return false;
  }
}

bool wait_readable(int fd, Deadline deadline) {
  pollfd entry{fd, POLLIN, 0};
  return poll_until({&entry, 1}, deadline);
}

size_t read_some(int fd, MutableBytes buffer, std::string_view what, Deadline deadline) {
  for (bool wait = deadline != Deadline::never();; wait = true) {
    if (wait && !wait_readable(fd, deadline)) fail(ErrorCode::kRetry, "{} did not answer in time", what);
    const ssize_t count = ::read(fd, buffer.data(), buffer.size());
    if (count >= 0) return static_cast<size_t>(count);
    if (errno == ECONNRESET) return 0;
    if (errno != EINTR && errno != EAGAIN) fail_errno("reading {}", what);
  }
}

size_t read_up_to(int fd, MutableBytes buffer, std::string_view what, Deadline deadline) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const size_t count = read_some(fd, buffer.subspan(filled), what, deadline);
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

std::string read_to_end(int fd, std::string_view what, uint64_t limit_bytes) {
  std::string content;
  std::array<std::byte, 16 * kKiB> buffer;
  while (const size_t count = read_some(fd, buffer, what)) {
    if (content.size() + count > limit_bytes) {
      fail(ErrorCode::kDamaged, "{} is larger than the limit of {} bytes", what, limit_bytes);
    }
    content += as_text({buffer.data(), count});
  }
  return content;
}

void write_all(int fd, ByteView bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd entry{fd, POLLOUT, 0};
      poll_until({&entry, 1}, Deadline::never());
    } else if (errno != EINTR) {
      fail_errno("writing {}", what);
    }
  }
}

void pread_exact(int fd, MutableBytes buffer, uint64_t offset_bytes, std::string_view what) {
  while (!buffer.empty()) {
    const ssize_t count = ::pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(offset_bytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno("reading {}", what);
    if (count == 0) fail(ErrorCode::kDamaged, "{} ends early, before byte {}", what, offset_bytes);
    buffer = buffer.subspan(static_cast<size_t>(count));
    offset_bytes += static_cast<uint64_t>(count);
  }
}

void pwrite_all(int fd, ByteView bytes, uint64_t offset_bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset_bytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno("writing {}", what);
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset_bytes += static_cast<uint64_t>(count);
  }
}

}  // namespace aenv
