// Preloaded into QEMU, for what only code inside it can do. It uses nothing but the C library. See also
// connect.cc and tsc.cc.
//
// It opens a userfaultfd, which belongs to the process that opens it, and hands that to the supervisor.
//
// It keeps the shared memory file unchanged. QEMU opens that file for writing although it maps it privately,
// and punches a hole in it for every page that the guest frees.

#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "vmm/qemu/preload.h"

namespace {

constexpr int kUserModeOnly = 1;  // UFFD_USER_MODE_ONLY, which needs no privilege

int memory_fd = -1;

__attribute__((constructor)) void announce() {
  if (!aenv::vmm::is_in_qemu()) return;
  const auto tracker = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly));
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof tracker)] = {};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  if (tracker >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof tracker);
    std::memcpy(CMSG_DATA(header), &tracker, sizeof tracker);
  }
  ::sendmsg(aenv::vmm::kPreloadSocketFd, &message, MSG_NOSIGNAL);
  ::close(tracker);
}

}  // namespace

// With 64-bit file offsets, the headers give these two the names open64 and fallocate64, which QEMU calls.
extern "C" int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (std::strcmp(path, aenv::vmm::kMemoryFile) != 0) return ::openat(AT_FDCWD, path, flags, mode);
  return memory_fd = ::openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

// What fortified callers use when they pass no mode.
extern "C" int __open64_2(const char* path, int flags) { return open(path, flags, 0); }

// QEMU goes on to drop its private copies of the pages, which is what returns them to the host.
extern "C" int fallocate(int fd, int mode, off_t offset, off_t length) {
  return fd == memory_fd ? 0 : static_cast<int>(::syscall(SYS_fallocate, fd, mode, offset, length));
}
