#pragma once

#include <map>

#include "net/link_device.h"
#include "net/tunnel.h"

namespace aenv::net {

// The UDP of one link. Its tunnel is opened by the first datagram, and closed after a silence, so that the
// other VM can fall asleep. No call waits, and datagrams are dropped while the other VM falls behind.
class LinkDatagrams {
 public:
  LinkDatagrams(const LinkDevice& device, LinkRoute route) : device_(device), route_(std::move(route)) {}

  [[nodiscard]] const LinkRoute& route() const { return route_; }
  // SIGPIPE must be blocked.
  void send(const Packet& packet);

  // Call `advance` after each poll that includes `awaited` and ends by `deadline`.
  [[nodiscard]] pollfd awaited() const;
  [[nodiscard]] Deadline deadline() const { return silence_ends_; }
  void advance(short events);

 private:
  using Ports = std::pair<uint16_t, uint16_t>;  // the client's, then the server's
  struct Client {
    Clock::time_point last_sent;
    bool answered = false;  // since it last sent; if not, it is told when the tunnel fails
  };

  void receive();
  void refuse(Ports ports, std::string_view reason) const;
  void close();

  const LinkDevice& device_;
  const LinkRoute route_;
  std::optional<Tunnel> tunnel_;
  Deadline silence_ends_ = Deadline::never();
  std::string unsent_;
  std::string received_;
  std::map<Ports, Client> clients_;
};

}  // namespace aenv::net
