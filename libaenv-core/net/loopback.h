#pragma once

#include "base/text.h"
#include "net/address.h"

namespace aenv::net {

inline bool is_loopback(const Address& address) {
  return address == Address::parse("::1") || Cidr::parse("127.0.0.0/8")->contains(address);
}

// Whether a URL's host is "localhost" or a loopback address. Other names are not looked up, since what they
// resolve to can change.
inline bool is_loopback(std::string_view host) {
  const auto address = Address::parse(host);
  return address ? is_loopback(*address) : to_lower(host) == "localhost";
}

}  // namespace aenv::net
