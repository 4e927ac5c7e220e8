#pragma once

#include "base/progress.h"
#include "image/repo/network_options.h"
#include "image/repo/oci.h"
#include "storage/store/workspace.h"

namespace aenv::image {

struct PullOptions {
  std::optional<repo::Platform> platform;   // else the host's
  std::optional<uint64_t> disk_size_bytes;  // else the default
  bool eager = false;                       // no layer may stay remote
  bool plain_http = false;
  repo::NetworkOptions network;
};

// Parses the size of a disk to convert onto. One out of range is kUsage.
uint64_t parse_disk_size(std::string_view text);

// Brings `source`, in any form that aenv-pull(1) lists, into the store. The workspace leases the result.
store::RecordId pull(store::Workspace& workspace, const std::string& source, const PullOptions& options,
                     Progress& progress);

}  // namespace aenv::image
