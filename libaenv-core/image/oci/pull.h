#pragma once

// image/ brings images and snapshots into the store, and sends them out again. repo/ talks to registries,
// buckets and shared folders. oci/ pulls and pushes, and converts an OCI image's tar layers to disk layers,
// for which ext4/ writes the filesystem. lazy/ leaves layers in their repository and fetches their blocks on
// demand. inspect/ reads the files on a stack of layers without mounting it. kernel/ imports and finds guest
// kernels.
//
// This file has the entry point for a pull, and push.h that for a push.

#include "base/progress.h"
#include "image/repo/network_options.h"
#include "image/repo/oci.h"
#include "storage/store/workspace.h"

namespace aenv::image {

struct PullOptions {
  std::optional<repo::Platform> platform;   // defaults to the host's platform
  std::optional<uint64_t> disk_size_bytes;  // defaults to kDefaultDiskBytes
  bool eager = false;                       // no layer may stay remote
  bool plain_http = false;
  repo::NetworkOptions network;
};

// Parses the size of a disk to convert onto. A size out of range is kUsage.
uint64_t parse_disk_size(std::string_view text);

// Brings `source`, in any form that aenv-pull(1) lists, into the store. The workspace leases the result.
store::RecordId pull(store::Workspace& workspace, const std::string& source, const PullOptions& options,
                     Progress& progress);

}  // namespace aenv::image
