#pragma once

#include <vector>

#include "net/layout.h"
#include "net/netlink.h"

namespace aenv::net {

// Reads and changes the links, IPv4 addresses and routes of the network namespace in which this object was
// made.
class Links {
 public:
  int index_of(const std::string& name);
  // Makes a veth with the end `name` in this namespace, and its other end `peer` in another namespace.
  void add_veth(const std::string& name, const layout::Mac& mac, const std::string& peer,
                const layout::Mac& peer_mac, int peer_namespace);
  void set_mac(int link, const layout::Mac& mac);
  void bring_up(int link);
  // A link that does not exist is no error.
  void remove(const std::string& name);

  void add_address(int link, const Address& address, unsigned prefix_length);
  void add_neighbour(int link, const Address& address, const layout::Mac& mac);
  // Adds a route to one address. Returns false if there is a route to that address already.
  bool try_route_to(int link, const Address& address);
  void add_default_route(int link, const Address& gateway);
  bool has_default_route();

  // The IPv4 ranges whose packets are delivered to this host itself.
  std::vector<Cidr> own_ranges();
  // Whether packets to this address, which may be IPv6, are delivered to this host itself.
  bool is_own(const Address& address);

 private:
  // The destinations of the routes of one type, such as RTN_LOCAL.
  std::vector<Cidr> routes(uint8_t type);

  Netlink netlink_{NETLINK_ROUTE};
};

// A socket that gets a notification whenever an IPv4 address is added or removed.
UniqueFd watch_addresses();

}  // namespace aenv::net
