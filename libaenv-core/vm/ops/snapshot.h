#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

// Takes a checkpoint of a running or paused VM, with its layers leased by the workspace or linked into it.
// Nothing is hashed or synced on the host. With `sync_guest`, a running guest first writes out its files.
Checkpoint capture_vm(store::Workspace& workspace, const VmId& id, bool sync_guest);

struct SnapshotOptions {
  bool sync_guest = true;
  // The VM's policy always restricts the snapshot's clones. If this is set, so does the limit that a client
  // gave the VM.
  bool passes_limit_on = false;
  // What the snapshot's record names as its VM, in place of the ID. The VM then does not count the snapshot
  // as its parent.
  std::optional<std::string> taken_of;
  // The reason, if a server takes the snapshot for its own use. The record says so, and gc does not spare it
  // as it would a user's.
  std::optional<std::string> purpose;
  // For a build: the recipe that made this memory, which the record then has.
  std::optional<store::Recipe> recipe;
  // These are overwritten wherever the VM has written them to a disk.
  std::vector<std::string> secret_values;
};

struct Snapshot {
  store::RecordId id;
  double pause_ms = 0;
  // The sizes of the layers that are new since the VM's previous snapshot.
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
  std::set<std::string> secrets;  // the IDs of the secrets that its memory may hold
};

void serialize(Codec& codec, Snapshot& snapshot);

// Takes a snapshot of the VM, which stays as it was, running or paused. This function and squash_snapshot
// leave their result durable but unnamed, and leased by the workspace.

// The VM stays as it was, running or paused.
Snapshot create_snapshot(store::Workspace& workspace, const VmId& id, const SnapshotOptions& options,
                         Progress& progress);
// Makes a snapshot that restores as `entry` does, but has its layers merged: one for the memory, and for each
// disk one on top of the image's layers.
store::RecordId squash_snapshot(store::Workspace& workspace, const store::Entry& entry, Progress& progress);

}  // namespace aenv::vm
