#pragma once

#include <set>
#include <string>

// Replies reach a guest only if the host's links forward packets. We turn forwarding on link by link, and off
// again after the last VM. The global ip_forward could not be turned off safely: a program that came to rely
// on it meanwhile would have found it on, and left no sign that it needs it.
namespace aenv::net {

bool host_has_veths();

std::set<std::string> links_without_forwarding();
// The links on which enable_forwarding has turned forwarding on. restore_forwarding turns it off on these
// links.
std::set<std::string> links_forwarding_for_us();
void enable_forwarding(const std::string& name);
void restore_forwarding();

}  // namespace aenv::net
