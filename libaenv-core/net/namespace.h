#pragma once

#include "net/links.h"

// Furnishing a VM's network namespace. These move the calling process, which must have one thread.
namespace aenv::net {

UniqueFd own_namespace();
// Makes one and enters it. It lasts as long as a descriptor of it, or a socket or TAP in it, is open.
UniqueFd make_namespace(bool in_user_namespace);
// A VM's filter would cut the host off.
void check_is_not_ours(int network_namespace);
// Also enters the user namespace that owns it, if need be.
void enter_namespace(int network_namespace);
// Enters that user namespace even as root, whose capabilities then count only there.
void enter_namespace_and_its_owner(int network_namespace);

UniqueFd make_tap();
// Gives the TAP its addresses, and forwards IPv4 and nothing else.
void become_gateway(Links& links);

// Connects the namespace to the host's by a veth whose end there has this name, and moves there.
void leave_by_veth(Links& links, int host_namespace, const std::string& name);
// Waits until pasta or slirp4netns has connected the namespace.
void await_uplink(Links& links);

}  // namespace aenv::net
