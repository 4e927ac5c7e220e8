#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "storage/block/export.h"

namespace aenv::block {

// Why this user cannot use that transport on this host, with the remedy, or nullopt if they can. This takes
// microseconds, and starts no daemon.
std::optional<std::string> why_unavailable(Transport transport);

// The first available transport of those that a consumer accepts, which are listed best first. NBD is always
// available.
std::optional<Transport> choose_transport(std::initializer_list<Transport> accepted);

}  // namespace aenv::block
