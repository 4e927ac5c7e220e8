#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// A running or paused VM as of now, with its layers leased by the workspace or linked into it. Nothing is
// hashed or synced on the host. With `sync_guest`, a running guest first writes out its files.
Checkpoint capture_vm(store::Workspace& workspace, const VmId& id, bool sync_guest);

struct SnapshotOptions {
  bool sync_guest = true;
  // The snapshot's clones are bound by the limit that a client gave the VM too, and not only by the VM's
  // policy.
  bool passes_limit_on = false;
  // What the snapshot's record names as its VM, in place of the ID. The VM then does not count the snapshot
  // as its parent.
  std::optional<std::string> taken_of;
  // The reason, if a server takes the snapshot for its own use. The record says so, and gc does not spare it
  // as it would a user's.
  std::optional<std::string> purpose;
};

struct Snapshot {
  store::RecordId id;
  double pause_ms = 0;
  // The sizes of the layers that are new since the VM's previous snapshot.
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
};

void serialize(Codec& codec, Snapshot& snapshot);

// These two leave their result durable but unnamed, and leased by the workspace.

// The VM stays as it was, running or paused.
Snapshot create_snapshot(store::Workspace& workspace, const VmId& id, const SnapshotOptions& options,
                         Progress& progress);
// A snapshot that restores as `entry` does, with one layer for its memory and one above the image of each
// disk.
store::RecordId squash_snapshot(store::Workspace& workspace, const store::Entry& entry, Progress& progress);

}  // namespace aenv::vm
