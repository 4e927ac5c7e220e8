// This library is preloaded into QEMU, to do what can be done only from inside QEMU's process. It depends
// only on the C library. This file does the following two jobs, and connect.cc and tsc.cc do others.
//
// It opens a userfaultfd and sends it to the supervisor. The supervisor cannot open one itself, because a
// userfaultfd tracks the memory of the process that opened it.
//
// It keeps QEMU from changing the shared memory file. QEMU would otherwise open that file for writing,
// although it maps it privately, and punch a hole in it for every page that the guest frees.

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

// With 64-bit file offsets, the C library's headers rename our `open` and `fallocate` to open64 and
// fallocate64, which are the symbols that QEMU calls.
extern "C" int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (std::strcmp(path, aenv::vmm::kMemoryFile) != 0) return ::openat(AT_FDCWD, path, flags, mode);
  return memory_fd = ::openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

// Code that is built with _FORTIFY_SOURCE calls this instead of `open` when it passes no mode.
extern "C" int __open64_2(const char* path, int flags) { return open(path, flags, 0); }

// Reports success for the memory file without punching the hole. QEMU then drops its private copies of the
// freed pages, and that step is the one that returns the memory to the host.
extern "C" int fallocate(int fd, int mode, off_t offset, off_t length) {
  return fd == memory_fd ? 0 : static_cast<int>(::syscall(SYS_fallocate, fd, mode, offset, length));
}
