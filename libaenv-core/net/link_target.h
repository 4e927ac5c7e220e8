#pragma once

#include <memory>
#include <stop_token>

#include "net/link_address.h"

namespace aenv::net {

// The VM that a link leads to. Any thread may use it. An error's message tells the user why the link was
// refused, except that kDisconnected means only that one side has broken off.
class LinkTarget {
 public:
  virtual ~LinkTarget() = default;

  // Throws unless the VM runs, or would wake.
  virtual void check() const = 0;
  // These two carry a stream of net/link_stream.h, as a Tunnel's function.
  virtual void carry_tcp(uint16_t port, int stream, const std::stop_token& stop) const = 0;
  virtual void carry_udp(int stream, const std::stop_token& stop) const = 0;
};

struct LinkRoute {
  LinkAddress link;
  std::shared_ptr<const LinkTarget> target;
};

// The reason that is logged for a closed port.
constexpr std::string_view kPortClosed = "nothing listens on that port";

}  // namespace aenv::net
