#pragma once

#include "net/links.h"

// Setting up a VM's network namespace. These functions move the calling process between namespaces, so it
// must have only one thread.
namespace aenv::net {

UniqueFd own_namespace();
// Makes a network namespace and enters it. It lasts as long as a descriptor of it, or a socket or TAP in it,
// is open.
UniqueFd make_namespace(bool in_user_namespace);
// Throws if `network_namespace` is the caller's own namespace, where a VM's filter would cut the host off.
void check_is_not_ours(int network_namespace);
// Enters a network namespace. If that is refused, it first enters the user namespace that owns it.
void enter_namespace(int network_namespace);
// Enters a network namespace and the user namespace that owns it, even if the caller is root. The caller's
// capabilities then apply only within that user namespace.
void enter_namespace_and_its_owner(int network_namespace);

UniqueFd make_tap();
// Gives the TAP its addresses, and forwards IPv4 and nothing else.
void become_gateway(Links& links);
// Makes the TUN of the VM's links to other VMs, and routes their addresses to it.
UniqueFd make_link_tun(Links& links, const std::vector<std::string>& addresses, bool has_uplink);

// Connects the current namespace to the host's by a veth, whose end on the host gets `name`. The process is
// in the host's namespace afterwards.
void connect_by_veth(Links& links, int host_namespace, const std::string& name);
// Waits until pasta or slirp4netns has connected the namespace.
void await_uplink(Links& links);

}  // namespace aenv::net
