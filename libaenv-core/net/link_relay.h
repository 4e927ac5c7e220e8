#pragma once

#include <list>
#include <optional>

#include "net/link_connections.h"
#include "net/link_datagrams.h"
#include "net/polling_thread.h"

namespace aenv::net {

// Passes what a guest sends to its links' addresses on to the VMs behind them. No packet ever goes from one
// VM's namespace to another's: the bytes travel to the other guest's agent, which connects to the server from
// within that guest. So the other VM needs no network, and has no way to begin a connection in return.
class LinkRelay {
 public:
  // The helper makes `tun` and `listener` in the VM's namespace.
  LinkRelay(UniqueFd tun, UniqueFd listener, const std::vector<LinkRoute>& routes,
            std::shared_ptr<DenialLog> log);

 private:
  void step(int stop_fd);
  void read_packets();
  void dispatch(const Packet& packet);

  const std::shared_ptr<const LinkDevice> device_;
  const UniqueFd listener_;
  const std::shared_ptr<LinkConnections> connections_;
  std::list<LinkDatagrams> links_;
  Defragmenter defragmenter_;
  std::optional<PollingThread> thread_;
};

}  // namespace aenv::net
