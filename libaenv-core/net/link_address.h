#pragma once

#include <span>
#include <string>
#include <vector>

#include "net/address.h"

namespace aenv::net {

// The name of a link to another VM, and the address at which the guest finds that VM.
struct LinkAddress {
  std::string name;  // as canonical_name gives it
  Address address;
};

// Gives each name an address of its own, and returns them in the order of `names`. Programs remember
// addresses, and snapshots keep what programs remember. So an address follows from its name alone, in every
// release, except in the rare case that two of the names would get the same one.
std::vector<LinkAddress> assign_link_addresses(const std::vector<std::string>& names);

// The lines that /etc/hosts has for these links.
std::string hosts_lines(std::span<const LinkAddress> links);

}  // namespace aenv::net
