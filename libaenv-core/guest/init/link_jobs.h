#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

// This guest's end of the links that other VMs have to it. The jobs' standard streams are those of
// net/link_stream.h.
//
//   link tcp PORT   one connection; the exit status is that of kNotFound if nothing listens on the port
//   link udp        all the datagrams of one link, until stdin ends
namespace aenv::guest {

// `words` begin with "link".
void run_link_job(const std::vector<std::string>& words);

// Connects to a TCP port of this guest. It tries each of the guest's addresses, since a server may listen on
// only one of them.
UniqueFd connect_within_guest(uint16_t port);

}  // namespace aenv::guest
