#include "net/link_device.h"

namespace aenv::net {

LinkDevice::LinkDevice(UniqueFd tun, std::shared_ptr<DenialLog> log)
    : tun_(std::move(tun)), log_(std::move(log)) {
  set_nonblocking(tun_.get());
}

void LinkDevice::send(std::string_view packet) const {
  [[maybe_unused]] const ssize_t written = ::write(tun_.get(), packet.data(), packet.size());
}

void LinkDevice::report(const LinkAddress& link, const Packet& packet, std::string_view reason) const {
  const char* protocol = packet.kind == Packet::Kind::kTcpSyn ? "tcp"
                         : packet.kind == Packet::Kind::kUdp  ? "udp"
                                                              : "icmp";
  log_->add({protocol, packet.to, link.name, std::string(reason)});
}

void LinkDevice::refuse(const LinkAddress& link, const Packet& packet, std::string_view reason) const {
  // The log is written first, so that it has the reason by the time that a program fails.
  report(link, packet, reason);
  send(refusal_of(packet));
}

}  // namespace aenv::net
