#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "storage/block/export.h"

namespace aenv::block {

// Why this user cannot export that way on this host, with the remedy; empty if nothing is in the way. Takes
// microseconds, and starts no daemon.
std::optional<std::string> why_unavailable(Transport transport);

// The first of those that a consumer takes, best first, which has no obstacle. NBD never has one.
std::optional<Transport> choose_transport(std::initializer_list<Transport> accepted);

}  // namespace aenv::block
