#include "base/socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>

#include "base/error.h"

namespace aenv {
namespace {

constexpr size_t kMaxFds = 64;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

// Calls bind or connect, and returns its errno or 0.
int call_with_address(int (*call)(int, const sockaddr*, socklen_t), int socket, const Path& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::string name = path.native();
  UniqueFd folder;
  if (name.size() >= sizeof address.sun_path) {
    folder = open_if_exists(path.parent_path(), O_PATH | O_DIRECTORY);
    if (!folder) return ENOENT;
    name = fd_path(folder.get()) + "/" + path.filename().native();
    if (name.size() >= sizeof address.sun_path) return ENAMETOOLONG;
  }
  name.copy(address.sun_path, name.size());
  while (call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

UniqueFd make_socket() {
  return checked_fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "making a socket");
}

}  // namespace

UniqueFd listen_unix(const Path& path) {
  UniqueFd socket = make_socket();
  ::unlink(path.c_str());
  if (const int error = call_with_address(&::bind, socket.get(), path)) {
    throw system_error(error, "listening on " + path.native());
  }
  if (::listen(socket.get(), SOMAXCONN) != 0) fail_errno("listening on {}", path.native());
  return socket;
}

UniqueFd try_connect_unix(const Path& path) {
  UniqueFd socket = make_socket();
  const int error = call_with_address(&::connect, socket.get(), path);
  if (error == ENOENT || error == ECONNREFUSED) return {};
  if (error != 0) throw system_error(error, "connecting to " + path.native());
  return socket;
}

UniqueFd accept_client(int listener) {
  UniqueFd client(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  if (!client && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) fail_errno("accepting a client");
  return client;
}

std::pair<UniqueFd, UniqueFd> make_socket_pair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0)
    fail_errno("making a socket pair");
  return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

void send_all(int socket, ByteView bytes, std::string_view what, Deadline deadline,
              std::span<const int> fds) {
  if (fds.size() > kMaxFds) fail(ErrorCode::kFailed, "too many descriptors for one message to {}", what);
  while (!bytes.empty()) {
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    ControlBuffer control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (!fds.empty()) {
      message.msg_control = control.bytes.data();
      message.msg_controllen = CMSG_SPACE(fds.size_bytes());
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      header->cmsg_len = CMSG_LEN(fds.size_bytes());
      std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
    }
    const ssize_t count = ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      bytes = bytes.subspan(static_cast<size_t>(count));
      fds = {};
    } else if (errno == EAGAIN) {
      pollfd entry{socket, POLLOUT, 0};
      if (!poll_until({&entry, 1}, deadline)) fail(ErrorCode::kRetry, "{} is not reading", what);
    } else if (errno != EINTR) {
      fail_errno("sending to {}", what);
    }
  }
}

size_t receive_some(int socket, MutableBytes buffer, std::string_view what, Deadline deadline,
                    std::vector<UniqueFd>& fds) {
  for (;;) {
    iovec data{buffer.data(), buffer.size()};
    ControlBuffer control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    const ssize_t count = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (count < 0) {
      if (errno == ECONNRESET) return 0;
      if (errno != EAGAIN && errno != EINTR) fail_errno("reading from {}", what);
      if (!wait_readable(socket, deadline)) fail(ErrorCode::kRetry, "{} did not answer in time", what);
      continue;
    }
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
      for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
        fds.emplace_back(fd);
      }
    }
    return static_cast<size_t>(count);
  }
}

}  // namespace aenv
