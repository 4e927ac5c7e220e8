#pragma once

#include "net/denials.h"
#include "net/link_target.h"
#include "net/packet.h"

namespace aenv::net {

// The TUN device through which a guest's packets for its links arrive, and their answers leave. Any thread
// may use it.
class LinkDevice {
 public:
  LinkDevice(UniqueFd tun, std::shared_ptr<DenialLog> log);

  [[nodiscard]] int fd() const { return tun_.get(); }
  // As on any network, a packet may be lost.
  void send(std::string_view packet) const;
  // Logs why a link did not pass on this packet, or the connection that it began.
  void report(const LinkAddress& link, const Packet& packet, std::string_view reason) const;
  // Reports the packet, and tells its sender.
  void refuse(const LinkAddress& link, const Packet& packet, std::string_view reason) const;

 private:
  const UniqueFd tun_;
  const std::shared_ptr<DenialLog> log_;
};

}  // namespace aenv::net
