#include "net/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <vector>

#include "base/error.h"

namespace aenv::net {
namespace {

constexpr size_t kRelayBytes = 64 * kKiB;

void turn_on(int socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket, level, option, &on, sizeof on);
}

UniqueFd make_socket(const Endpoint& endpoint, int type) {
  return checked_fd(::socket(endpoint.family(), type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "making a socket");
}

UniqueFd bind_to(const Endpoint& endpoint, int type) {
  const std::string text = endpoint.text();
  UniqueFd socket = make_socket(endpoint, type);
  if (type == SOCK_STREAM) turn_on(socket.get(), SOL_SOCKET, SO_REUSEADDR);
  sockaddr_storage address{};
  const socklen_t length = endpoint.store(address);
  if (::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0 ||
      (type == SOCK_STREAM && ::listen(socket.get(), SOMAXCONN) != 0)) {
    fail_errno("listening on {}", text);
  }
  return socket;
}

class Copier {
 public:
  explicit Copier(Flow flow) : flow_(flow) {
    set_nonblocking(flow.from);
    set_nonblocking(flow.to);
  }

  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] pollfd awaited() const {
    return pending_.empty() ? pollfd{ended_ ? -1 : flow_.from, POLLIN, 0} : pollfd{flow_.to, POLLOUT, 0};
  }
  // Copies some bytes. Returns false on an error.
  bool advance() {
    if (pending_.empty()) {
      const ssize_t count = ::read(flow_.from, buffer_.data(), buffer_.size());
      if (count < 0) return errno == EAGAIN || errno == EINTR;
      if (count == 0) {
        ended_ = true;
        ::shutdown(flow_.to, SHUT_WR);
        return true;
      }
      pending_ = std::span(buffer_).first(static_cast<size_t>(count));
    }
    const ssize_t count = ::write(flow_.to, pending_.data(), pending_.size());
    if (count < 0) return errno == EAGAIN || errno == EINTR;
    pending_ = pending_.subspan(static_cast<size_t>(count));
    return true;
  }

 private:
  Flow flow_;
  std::vector<std::byte> buffer_{kRelayBytes};
  ByteView pending_;
  bool ended_ = false;
};

}  // namespace

UniqueFd listen_tcp(const Endpoint& endpoint) { return bind_to(endpoint, SOCK_STREAM); }

UniqueFd bind_udp(const Endpoint& endpoint) { return bind_to(endpoint, SOCK_DGRAM); }

Endpoint local_endpoint(int socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  if (::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &length) != 0)
    fail_errno("finding a socket's address");
  return Endpoint::of(reinterpret_cast<sockaddr*>(&address));
}

UniqueFd connect_tcp(const Endpoint& endpoint, Deadline deadline) {
  UniqueFd socket = make_socket(endpoint, SOCK_STREAM);
  sockaddr_storage address{};
  socklen_t length = endpoint.store(address);
  int error = ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    pollfd awaited{socket.get(), POLLOUT, 0};
    error = ETIMEDOUT;
    length = sizeof error;
    if (poll_until({&awaited, 1}, deadline))
      ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  }
  if (error != 0) throw system_error(error, "connecting to " + endpoint.text());
  tune_for_relay(socket.get());
  return socket;
}

void tune_for_relay(int socket) {
  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
  turn_on(socket, SOL_SOCKET, SO_KEEPALIVE);
}

void reset_on_close(int socket) {
  const linger at_once{1, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void shutdown_and_drain(int socket, Deadline deadline) {
  ::shutdown(socket, SHUT_WR);
  std::array<std::byte, 4 * kKiB> unread{};
  while (!deadline.passed() && wait_readable(socket, deadline) &&
         ::read(socket, unread.data(), unread.size()) > 0) {
  }
}

bool relay(Flow requests, Flow answers, bool until_both_end) {
  Copier out(requests);
  Copier back(answers);
  // A server may answer and close before it has read everything. Its answer is still passed on.
  bool sending = true;
  while (!back.ended() || (until_both_end && sending && !out.ended())) {
    std::array fds{sending ? out.awaited() : pollfd{-1, 0, 0}, back.awaited(), pollfd{answers.to, 0, 0}};
    // fds[2] watches for the client hanging up. Once the client has closed its sending half, we no longer
    // read from it, so nothing else would notice.
    if (back.ended()) fds[2].fd = -1;
    poll_until(fds, Deadline::never());
    if (fds[2].revents != 0) return false;
    if (fds[0].revents != 0 && !out.advance()) {
      sending = false;
      ::shutdown(requests.to, SHUT_WR);
    }
    if (fds[1].revents != 0 && !back.advance()) return false;
  }
  return sending || !until_both_end;
}

}  // namespace aenv::net
