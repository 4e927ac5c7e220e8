#include "net/link_relay.h"

#include <algorithm>

#include "net/layout.h"
#include "net/tcp.h"

namespace aenv::net {
namespace {

// More than the fragments of the largest datagram, and few enough that a flood delays nothing else for long.
constexpr int kMaxPacketsInStep = 64;

}  // namespace

LinkRelay::LinkRelay(UniqueFd tun, UniqueFd listener, const std::vector<LinkRoute>& routes,
                     std::shared_ptr<DenialLog> log)
    : device_(std::make_shared<LinkDevice>(std::move(tun), std::move(log))),
      listener_(std::move(listener)),
      connections_(std::make_shared<LinkConnections>(device_)) {
  for (const LinkRoute& route : routes) links_.emplace_back(*device_, route);
  thread_.emplace([this](int stop_fd) { step(stop_fd); });
}

void LinkRelay::step(int stop_fd) {
  enum { kStop, kDevice, kListener, kFirstLink };
  std::vector<pollfd> fds{{stop_fd, POLLIN, 0}, {device_->fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  Deadline deadline = Deadline::never();
  for (const LinkDatagrams& link : links_) {
    fds.push_back(link.awaited());
    deadline = std::min(deadline, link.deadline());
  }
  poll_until(fds, deadline);

  size_t index = kFirstLink;
  for (LinkDatagrams& link : links_) link.advance(fds[index++].revents);
  Endpoint from;
  if (UniqueFd client = fds[kListener].revents != 0 ? accept_tcp(listener_.get(), from) : UniqueFd())
    connections_->on_accepted(std::move(client), from);
  if (fds[kDevice].revents != 0) read_packets();
}

void LinkRelay::read_packets() {
  std::array<char, kMaxPacketBytes> buffer;
  for (int round = 0; round < kMaxPacketsInStep; ++round) {
    const ssize_t count = ::read(device_->fd(), buffer.data(), buffer.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) fail_errno("reading the packets of links");
    if (count <= 0) return;
    const auto whole = defragmenter_.add({buffer.data(), static_cast<size_t>(count)});
    if (const auto packet = whole ? Packet::parse(*whole) : std::nullopt) dispatch(*packet);
  }
}

void LinkRelay::dispatch(const Packet& packet) {
  const auto link = std::find_if(links_.begin(), links_.end(), [&](const LinkDatagrams& each) {
    return each.route().link.address == packet.to.address;
  });
  if (link == links_.end() || packet.from.address != layout::kGuest) return;
  const LinkRoute& route = link->route();
  try {
    if (packet.kind == Packet::Kind::kTcpSyn) connections_->on_syn(route, packet);
    if (packet.kind == Packet::Kind::kUdp) link->send(packet);
    if (packet.kind == Packet::Kind::kEchoRequest) {
      route.target->check();
      device_->send(echo_reply_to(packet));
    }
  } catch (const std::exception& error) {
    device_->refuse(route.link, packet, error.what());
  }
}

}  // namespace aenv::net
