#include "http/tunnel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "base/error.h"
#include "base/socket.h"

namespace aenv::http {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr size_t kMaxPieceBytes = 128 * kKiB;
constexpr size_t kRememberedBytes = 16;
constexpr std::chrono::seconds kCloseTimeout{30};

// A command may be silent for hours, so only TCP keep-alive probes show that the other end has vanished.
void probe(int socket) {
  for (const auto& [option, value] : {std::pair{TCP_KEEPIDLE, 5}, {TCP_KEEPINTVL, 3}, {TCP_KEEPCNT, 5}})
    ::setsockopt(socket, IPPROTO_TCP, option, &value, sizeof value);
}

// Sends what `local` writes to the peer. Returns true once `local` has closed and the peer has been told, or
// false if `stop` becomes readable first.
bool send_pieces(int local, Stream& peer, int stop, std::string& first_sent) {
  std::vector<char> piece(kLengthBytes + kMaxPieceBytes);
  for (;;) {
    std::array<pollfd, 2> fds{{{local, POLLIN, 0}, {stop, POLLIN, 0}}};
    poll_until(fds, Deadline::never());
    if (fds[1].revents != 0) return false;
    const ssize_t result = ::recv(local, &piece[kLengthBytes], kMaxPieceBytes, MSG_DONTWAIT);
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    const auto count = static_cast<uint32_t>(std::max<ssize_t>(result, 0));
    if (first_sent.empty())
      first_sent.assign(&piece[kLengthBytes], std::min<size_t>(count, kRememberedBytes));
    store_le(reinterpret_cast<std::byte*>(piece.data()), count);
    peer.write({piece.data(), kLengthBytes + count});
    if (count == 0) return true;
  }
}

// Passes the peer's pieces to `local`. Returns true if the peer sent the end marker.
bool receive_pieces(Stream& peer, std::string pending, int local, bool& received_any) {
  std::vector<char> buffer(kMaxPieceBytes);
  for (bool local_is_open = true;;) {
    const size_t length = pending.size() < kLengthBytes ? 1 : load_le<uint32_t>(as_bytes(pending).data());
    if (length == 0 || length > kMaxPieceBytes) return length == 0;
    if (pending.size() < kLengthBytes + length) {
      const size_t count = peer.read(buffer, Deadline::never());
      if (count == 0) return false;
      pending.append(buffer.data(), count);
      continue;
    }
    received_any = true;
    try {
      if (local_is_open)
        send_all(local, as_bytes(pending).subspan(kLengthBytes, length), "", Deadline::never());
    } catch (const Error&) {
      local_is_open = false;  // carry on, as what `local` wrote before closing must still be sent
    }
    pending.erase(0, kLengthBytes + length);
  }
}

}  // namespace

TunnelEnd run_tunnel(Stream& peer, std::string early, int local) {
  probe(peer.fd());
  TunnelEnd end;
  Pipe stop = make_pipe();
  bool local_closed = false;
  bool peer_closed = false;
  std::thread sender([&] {
    try {
      local_closed = send_pieces(local, peer, stop.read_end.get(), end.first_sent);
      wait_readable(stop.read_end.get(), Deadline::after(kCloseTimeout));
    } catch (const std::exception&) {
      // The connection is lost, as the receiver now finds too.
    }
    ::shutdown(peer.fd(), SHUT_RDWR);
  });
  try {
    peer_closed = receive_pieces(peer, std::move(early), local, end.received_any);
  } catch (const std::exception&) {
    // The connection was cut.
  }
  stop.write_end.reset();
  ::shutdown(peer.fd(), SHUT_RDWR);
  sender.join();
  end.was_cut = !local_closed && !peer_closed;
  return end;
}

}  // namespace aenv::http
