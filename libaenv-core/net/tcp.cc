#include "net/tcp.h"

// clang-format off
#include <netinet/in.h>
#include <linux/netfilter_ipv4.h>
// clang-format on
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <memory>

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

  [[nodiscard]] bool ended() const { return input_ended_ && pending_.empty(); }
  [[nodiscard]] pollfd awaited() const {
    return pending_.empty() ? pollfd{input_ended_ ? -1 : flow_.from, POLLIN, 0}
                            : pollfd{flow_.to, POLLOUT, 0};
  }
  // Copies some bytes. Returns false on an error.
  bool advance() {
    if (pending_.empty() && !read_more()) return false;
    if (!pending_.empty()) {
      const ssize_t count = ::write(flow_.to, pending_.data(), pending_.size());
      if (count < 0) return errno == EAGAIN || errno == EINTR;
      pending_ = pending_.subspan(static_cast<size_t>(count));
    }
    if (ended()) ::shutdown(flow_.to, SHUT_WR);
    return true;
  }

 private:
  static constexpr size_t kLengthBytes = sizeof(uint32_t);

  // The buffer begins with room for a frame's length.
  bool read_more() {
    const bool unframing = flow_.framing == Framing::kRemove;
    const bool wants_length = unframing && frame_left_bytes_ == 0;
    const MutableBytes room =
        wants_length ? buffer_.first(kLengthBytes).subspan(length_read_bytes_)
                     : buffer_.subspan(kLengthBytes,
                                       unframing ? std::min(frame_left_bytes_, kRelayBytes) : kRelayBytes);
    const ssize_t result = ::read(flow_.from, room.data(), room.size());
    if (result < 0) return errno == EAGAIN || errno == EINTR;
    const auto count = static_cast<size_t>(result);
    if (unframing && count == 0) return false;
    if (wants_length) {
      length_read_bytes_ = (length_read_bytes_ + count) % kLengthBytes;
      if (length_read_bytes_ > 0) return true;
      frame_left_bytes_ = load_be<uint32_t>(buffer_.data());
      input_ended_ = frame_left_bytes_ == 0;
      return true;
    }
    if (unframing) frame_left_bytes_ -= count;
    input_ended_ = count == 0;
    store_be(buffer_.data(), static_cast<uint32_t>(count));
    pending_ = flow_.framing == Framing::kAdd ? buffer_.first(kLengthBytes + count) : room.first(count);
    return true;
  }

  Flow flow_;
  // It is left uninitialized, so that a connection which carries little takes little of a small guest's
  // memory.
  using Storage = std::array<std::byte, kLengthBytes + kRelayBytes>;
  std::unique_ptr<Storage> storage_ = std::make_unique_for_overwrite<Storage>();
  MutableBytes buffer_ = *storage_;
  ByteView pending_;
  bool input_ended_ = false;
  size_t length_read_bytes_ = 0;
  size_t frame_left_bytes_ = 0;
};

template <typename Call>
Endpoint endpoint_from(Call&& call, std::string_view doing) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  if (call(reinterpret_cast<sockaddr*>(&address), &length) != 0) fail_errno("{}", doing);
  return Endpoint::of(reinterpret_cast<sockaddr*>(&address));
}

}  // namespace

UniqueFd listen_tcp(const Endpoint& endpoint) { return bind_to(endpoint, SOCK_STREAM); }

UniqueFd bind_udp(const Endpoint& endpoint) { return bind_to(endpoint, SOCK_DGRAM); }

Endpoint local_endpoint(int socket) {
  return endpoint_from([&](auto... result) { return ::getsockname(socket, result...); },
                       "finding a socket's address");
}

UniqueFd accept_tcp(int listener, Endpoint& client) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  UniqueFd socket(::accept4(listener, reinterpret_cast<sockaddr*>(&address), &length, SOCK_CLOEXEC));
  if (socket) client = Endpoint::of(reinterpret_cast<sockaddr*>(&address));
  if (!socket && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) fail_errno("accepting a client");
  return socket;
}

Endpoint original_destination(int socket) {
  return endpoint_from(
      [&](auto... result) { return ::getsockopt(socket, SOL_IP, SO_ORIGINAL_DST, result...); },
      "finding where a connection was going");
}

UniqueFd try_connect_udp(const Endpoint& endpoint) {
  UniqueFd socket(::socket(endpoint.family(), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_storage address{};
  const socklen_t length = endpoint.store(address);
  if (socket && ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) socket.reset();
  return socket;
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

void reset_on_close(int socket, bool reset) {
  const linger at_once{reset ? 1 : 0, 0};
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
