#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "net/link_device.h"

namespace aenv::net {

// A guest's TCP connections over its links. Each has a thread, which keeps this object alive.
//
// Scripts wait for a server by trying to connect to it, so a connection must not succeed before the server in
// the other VM has accepted it. The guest's SYN is therefore held while a tunnel is opened. Then it is either
// answered with a reset, or written back to the device, from where the filter redirects it to our listener.
// The kernel does the rest of TCP.
class LinkConnections : public std::enable_shared_from_this<LinkConnections> {
 public:
  static constexpr size_t kMaxConnections = 512;

  explicit LinkConnections(std::shared_ptr<const LinkDevice> device) : device_(std::move(device)) {}

  // SIGPIPE must be blocked.
  void on_syn(const LinkRoute& route, const Packet& syn);
  // Takes a socket that the listener has accepted.
  void on_accepted(UniqueFd client, const Endpoint& from);

 private:
  enum class Stage { kOpening, kAwaitingClient, kRelaying };
  struct Connection {
    std::string syn_bytes;
    Packet syn;
    Stage stage = Stage::kOpening;
    UniqueFd client;
  };

  void serve(const LinkRoute& route, Connection& connection);
  UniqueFd await_client(Connection& connection);

  const std::shared_ptr<const LinkDevice> device_;
  // Guards the list, and each connection's stage and client, so that a client is never handed to a thread
  // which has just given up waiting for it.
  std::mutex mutex_;
  std::condition_variable accepted_;
  std::list<Connection> newest_first_;
};

}  // namespace aenv::net
