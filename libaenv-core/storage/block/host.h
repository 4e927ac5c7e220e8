#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "storage/block/export.h"

namespace aenv::block {

// Why this user cannot use `transport` on this host, with the remedy, or nullopt if they can. This takes
// microseconds, and starts no daemon.
std::optional<std::string> why_unavailable(Transport transport);

// Returns the first available transport in `accepted`, which the caller lists best first. NBD is always
// available.
std::optional<Transport> choose_transport(std::initializer_list<Transport> accepted);

}  // namespace aenv::block
