#include "storage/block/host.h"

#include <sys/syscall.h>

#include <cstring>

#include "base/capability.h"
#include "base/distribution.h"
#include "base/error.h"
#include "base/text.h"

namespace aenv::block {
namespace {

// Returns 0 if the device can be opened, and otherwise the errno.
int try_open(const char* device) {
  const UniqueFd fd(::open(device, O_RDWR | O_CLOEXEC));
  return fd ? 0 : errno;
}

std::optional<std::string> why_fuse_unavailable() {
  if (const int error = try_open("/dev/fuse")) {
    return fmt::format("/dev/fuse: {}; {}", std::strerror(error),
                       error == ENOENT ? "run `sudo modprobe fuse`, or give the container that device"
                                       : "run `sudo chmod 666 /dev/fuse`");
  }
  if (has_capabilities({CAP_SYS_ADMIN})) return std::nullopt;
  if (::geteuid() == 0)
    return "mounting needs CAP_SYS_ADMIN, which this container lacks; run it with `--cap-add SYS_ADMIN`";
  if (!find_program("fusermount3")) return "fusermount3 is missing; " + how_to_install("fuse3", "fuse3");
  return std::nullopt;
}

std::optional<std::string> why_ublk_unavailable() {
#ifdef AENV_WITHOUT_UBLK
  return "this aenv was built without ublk, which needs the headers of Linux 6.1 and liburing 2.2; use the "
         "archive "
         "that aenv-hosts(7) describes";
#endif
  if (const int error = try_open("/dev/ublk-control")) {
    return fmt::format(
        "/dev/ublk-control: {}; {}", std::strerror(error),
        error == ENOENT ? "run `sudo modprobe ublk_drv` on Linux 6.0 or later" : "run aenv with `sudo`");
  }
  if (!has_capabilities({CAP_SYS_ADMIN}))
    return "adding a ublk device needs CAP_SYS_ADMIN; run aenv with `sudo`";
  // If io_uring is allowed, this call fails with EFAULT because of its null argument. Any other error means
  // that io_uring is forbidden.
  if (::syscall(SYS_io_uring_setup, 1, nullptr) < 0 && errno != EFAULT) {
    return "ublk needs io_uring, which is forbidden here; run `sudo sysctl kernel.io_uring_disabled=0`, or "
           "give the container `--security-opt seccomp=unconfined`";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_unavailable(Transport transport) {
  if (transport == Transport::kNbd) return std::nullopt;
  return transport == Transport::kFuse ? why_fuse_unavailable() : why_ublk_unavailable();
}

std::optional<Transport> choose_transport(std::initializer_list<Transport> accepted) {
  for (const Transport transport : accepted) {
    if (!why_unavailable(transport)) return transport;
  }
  return std::nullopt;
}

}  // namespace aenv::block
