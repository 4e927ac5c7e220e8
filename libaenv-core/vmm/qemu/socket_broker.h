#pragma once

#include <thread>
#include <vector>

#include "base/file.h"

namespace aenv::vmm {

// Connects to a fixed list of Unix sockets on behalf of a VMM that may not call connect(2). The VMM needs it
// for as long as it runs, since it connects again whenever the block daemon restarts.
//
// A request is one byte, an index into the list. The reply is one byte too, and brings the connection along
// if there is one.
class SocketBroker {
 public:
  // Serves `link` on a thread of its own. An empty path is never connected to.
  SocketBroker(UniqueFd link, std::vector<Path> sockets);
  SocketBroker(const SocketBroker&) = delete;
  SocketBroker& operator=(const SocketBroker&) = delete;
  ~SocketBroker();

 private:
  void serve() const;
  [[nodiscard]] UniqueFd try_connect(size_t index) const;

  const UniqueFd link_;
  const std::vector<Path> sockets_;
  std::thread server_;
};

}  // namespace aenv::vmm
