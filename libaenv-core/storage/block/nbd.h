#pragma once

#include <memory>

#include "storage/block/disk.h"
#include "storage/block/endpoint.h"

namespace aenv::block {

// Serves a disk on a Unix socket, with a thread for each connection. The socket's folder is made here and
// removed with the endpoint; whoever can reach that folder may connect.
std::unique_ptr<Endpoint> serve_nbd(const Path& socket, const std::string& name, std::shared_ptr<Disk> disk);

}  // namespace aenv::block
