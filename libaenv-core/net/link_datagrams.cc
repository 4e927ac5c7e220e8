#include "net/link_datagrams.h"

#include <algorithm>

#include "net/layout.h"
#include "net/link_stream.h"

namespace aenv::net {
namespace {

// As long as Linux's NAT remembers a flow that has had no answer.
constexpr std::chrono::seconds kMaxSilence{30};
constexpr size_t kMaxUnsentBytes = 256 * kKiB;

}  // namespace

void LinkDatagrams::send(const Packet& packet) {
  if (!tunnel_) {
    tunnel_.emplace([target = route_.target](int stream, const std::stop_token& stop) {
      target->carry_udp(stream, stop);
    });
  }
  silence_ends_ = Deadline::after(kMaxSilence);
  clients_[{packet.from.port, packet.to.port}] = {Clock::now()};
  if (clients_.size() > kMaxUdpClients) {
    clients_.erase(std::min_element(clients_.begin(), clients_.end(), [](const auto& one, const auto& other) {
      return one.second.last_sent < other.second.last_sent;
    }));
  }
  if (unsent_.size() < kMaxUnsentBytes)
    unsent_ += encode_datagram(
        {.client_port = packet.from.port, .server_port = packet.to.port, .data = packet.data});
}

pollfd LinkDatagrams::awaited() const {
  return {tunnel_ ? tunnel_->socket() : -1, static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT),
          0};
}

void LinkDatagrams::advance(short events) {
  if ((events & POLLOUT) != 0) {
    const ssize_t count = ::write(tunnel_->socket(), unsent_.data(), unsent_.size());
    if (count > 0) unsent_.erase(0, static_cast<size_t>(count));
  }
  if ((events & ~POLLOUT) != 0) receive();
  if (silence_ends_.passed()) close();
}

void LinkDatagrams::receive() {
  std::array<char, kMaxPacketBytes> buffer;
  const ssize_t count = ::read(tunnel_->socket(), buffer.data(), buffer.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) {
    if (const std::optional<Error> error = tunnel_->await_end()) {
      for (const auto& [ports, client] : clients_) {
        if (!client.answered) refuse(ports, error->what());
      }
    }
    return close();
  }
  silence_ends_ = Deadline::after(kMaxSilence);
  received_.append(buffer.data(), static_cast<size_t>(count));
  std::string_view rest = received_;
  while (const auto answer = take_datagram(rest)) {
    const Ports ports{answer->client_port, answer->server_port};
    // The other guest is not trusted, and may send only to a client that has sent to it.
    if (!clients_.contains(ports) || answer->data.size() > kMaxUdpDataBytes) continue;
    clients_[ports].answered = true;
    if (answer->refused) {
      refuse(ports, kPortClosed);
    } else {
      device_.send(
          udp_packet({route_.link.address, ports.second}, {layout::kGuest, ports.first}, answer->data));
    }
  }
  received_.erase(0, received_.size() - rest.size());
}

void LinkDatagrams::refuse(Ports ports, std::string_view reason) const {
  const std::string sent = udp_packet({layout::kGuest, ports.first}, {route_.link.address, ports.second}, {});
  device_.refuse(route_.link, Packet::parse(sent).value(), reason);
}

void LinkDatagrams::close() {
  tunnel_.reset();
  silence_ends_ = Deadline::never();
  unsent_.clear();
  received_.clear();
  clients_.clear();
}

}  // namespace aenv::net
