#pragma once

#include "net/nftables.h"

// The host's router is what all our veths share, whichever state directory their VMs are in: forwarding,
// masquerading, and rules that exempt them from the DROP policy that Docker gives iptables. It holds no VM's
// policy, so a firewall reload that removes it cuts guests off, and never gives them more access.
namespace aenv::net {

// Adds the parts of the router that are missing. Call it after making a veth.
void open_host_router(Nftables& nftables);
// Removes the router, if no veth of ours is left.
void close_host_router(Nftables& nftables);

}  // namespace aenv::net
