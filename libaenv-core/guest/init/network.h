#pragma once

#include "base/fd.h"
#include "guest/protocol/messages.h"

namespace aenv::guest {

// The guest's side of its network, which needs no tool from the image.
class Network {
 public:
  // Mounts files in memory over /etc/hosts, /etc/hostname and /etc/resolv.conf, so that none reaches a disk.
  Network();

  // Writes the hostname to /etc/hosts and /etc/hostname, and brings the network card up or down, each only if
  // `hello` asks for it.
  void follow(const agent::Hello& hello);

 private:
  void write_own_hosts_line(const agent::Hello& hello);

  UniqueFd hosts_;
  UniqueFd hostname_;
  std::string own_line_;  // the lines of /etc/hosts that have the VM's links and our hostname
  bool online_ = false;
};

// Connects the standard streams to a TCP port of this guest, until its server closes the connection.
void connect_streams_to(uint16_t port);

}  // namespace aenv::guest
