#pragma once

#include <libmnl/libmnl.h>

#include <array>
#include <functional>

#include "base/fd.h"

namespace aenv::net {

// A netlink socket, which stays with the network namespace that it was made in. Requests are built with
// libmnl.
class Netlink {
 public:
  using Handler = std::function<void(const nlmsghdr&)>;

  // `groups` are the notifications to receive.
  explicit Netlink(int protocol, uint32_t groups = 0);

  // Begins a request with this header, to which attributes may be added.
  template <typename Header>
  nlmsghdr* begin(uint16_t type, int flags, const Header& header) {
    nlmsghdr* request = begin(type, flags);
    std::memcpy(mnl_nlmsg_put_extra_header(request, sizeof header), &header, sizeof header);
    return request;
  }
  // Sends the request that `begin` started, and passes each answer to `visit`. The kernel's refusal is an
  // Error with its errno.
  void send(std::string_view doing, const Handler& visit = {});

  [[nodiscard]] UniqueFd release() { return std::move(socket_); }

 private:
  nlmsghdr* begin(uint16_t type, int flags);

  UniqueFd socket_;
  uint32_t sequence_ = 0;
  alignas(nlmsghdr) std::array<char, 1024> request_{};
};

// Calls `visit` for each notification that has arrived on a socket, without waiting for more.
void read_notifications(int socket, const Netlink::Handler& visit);

// The payload of an attribute that follows a header of this size, or nothing.
ByteView attribute_of(const nlmsghdr& message, size_t header_bytes, uint16_t type);

}  // namespace aenv::net
