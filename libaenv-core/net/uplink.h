#pragma once

#include "base/codec.h"
#include "base/process.h"

// An uplink connects a VM's namespace to the host's network.
namespace aenv::net {

enum class Uplink { kAuto, kVeth, kPasta, kSlirp, kNone };
Uplink parse_uplink(std::string_view text);
void serialize(Codec& codec, Uplink& uplink);
std::string_view to_string(Uplink uplink);

// Whether this process may make namespaces and change the host's network.
bool may_use_veth();
// Throws an error that says why, if this user cannot make a TAP.
void check_tun_is_usable();
// The uplinks to try, best first: either a veth alone, or the programs that are installed. If there is none,
// it throws an error that says why.
std::vector<Uplink> usable_uplinks(Uplink wanted);

// Starts pasta or slirp4netns for the namespace of a process. The program is killed when the calling thread
// ends.
Child start_uplink(Uplink uplink, pid_t inside, int log_fd);

}  // namespace aenv::net
