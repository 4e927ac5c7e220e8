// A QEMU that is confined without namespaces is forbidden to call connect(2), because it could then reach any
// socket that its user can. This replacement for connect gets the connections to QEMU's disks from the
// supervisor instead; see vmm/qemu/socket_broker.h.

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "vmm/qemu/preload.h"

namespace {

using aenv::vmm::kBrokerSocketFd;
using aenv::vmm::kDiskFilePrefix;

// Keeps one thread from receiving the reply to another's request. QEMU connects each disk on its own thread.
pthread_mutex_t broker_mutex = PTHREAD_MUTEX_INITIALIZER;

// Asks the supervisor for a connection to the disk in `slot`. Returns its descriptor, or -1.
int ask_broker(char slot) {
  if (TEMP_FAILURE_RETRY(::send(kBrokerSocketFd, &slot, 1, MSG_NOSIGNAL)) != 1) return -1;
  iovec data{&slot, 1};
  int connection = -1;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof connection)] = {};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  if (TEMP_FAILURE_RETRY(::recvmsg(kBrokerSocketFd, &message, MSG_CMSG_CLOEXEC)) != 1) return -1;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message))
    std::memcpy(&connection, CMSG_DATA(header), sizeof connection);
  return connection;
}

}  // namespace

extern "C" int connect(int fd, const sockaddr* addr, socklen_t len) {
  const auto result = static_cast<int>(::syscall(SYS_connect, fd, addr, len));
  if (result == 0 || errno != ENOSYS || addr->sa_family != AF_UNIX) return result;
  const char* path = reinterpret_cast<const sockaddr_un*>(addr)->sun_path;
  const size_t prefix_length = std::strlen(kDiskFilePrefix);
  if (std::strncmp(path, kDiskFilePrefix, prefix_length) != 0) return result;

  ::pthread_mutex_lock(&broker_mutex);
  const int connection = ask_broker(static_cast<char>(path[prefix_length] - '0'));
  ::pthread_mutex_unlock(&broker_mutex);
  if (connection < 0) {
    errno = ECONNREFUSED;
    return -1;
  }
  const bool replaced =
      ::fcntl(connection, F_SETFL, ::fcntl(fd, F_GETFL)) == 0 && ::dup3(connection, fd, O_CLOEXEC) == fd;
  ::close(connection);
  return replaced ? 0 : -1;
}
