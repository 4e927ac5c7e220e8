#pragma once

#include <vector>

#include "net/address.h"

namespace aenv::net {

// Looks a name up with this host's own resolver, and returns the best address first. Finding none is kRetry.
std::vector<Endpoint> look_up(const std::string& host, uint16_t port);

}  // namespace aenv::net
