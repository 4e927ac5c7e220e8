#pragma once

// What a VM started from, which it keeps in its folder so that it can be reset.

#include "vm/model/record.h"

namespace aenv::vm {

struct Origin {
  VmSpec spec;
  // For a fork, its parent at that instant. Any other VM started from the `source` of its record.
  std::optional<Checkpoint> parent;
  std::vector<DiskState> copies;  // as the host made them
  // As in Batch.
  bool as_service = false;
  std::vector<std::string> service_env;
  bool is_saved_service = false;
  // While the unpublished layers have not been synced, the host's boot in which they can be trusted.
  std::string unsynced_in_boot;
};

// The origin's unpublished layers are linked from `layers`. Nothing is synced.
void write_origin(const VmFolder& folder, Origin origin, const LayerPlace& layers);
void sync_origin(const VmFolder& folder);
// Returns the origin, with its layers leased by the workspace or linked into it. There is none if an earlier
// release or another node started the VM, or if a power cut came before it was synced.
std::optional<Origin> read_origin(const VmFolder& folder, store::Workspace& workspace);

}  // namespace aenv::vm
