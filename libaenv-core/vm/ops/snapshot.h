#pragma once

#include "base/progress.h"
#include "vm/model/record.h"

namespace aenv::vm {

struct Capture {
  Checkpoint checkpoint;
  double pause_ms = 0;
};

// A running or paused VM as of now, with its layers leased by the workspace or linked into it. Nothing is
// hashed or synced on the host. With `sync_guest`, a running guest first writes out its files.
Capture capture_vm(store::Workspace& workspace, const VmId& id, bool sync_guest);

struct SnapshotOptions {
  std::optional<std::string> name;
  bool sync_guest = true;
  // Its clones are bound by the VM's limit too, and not only by its policy.
  bool passes_limit_on = false;
  // What the record says that it was taken of, if that is not just the VM. It is then no parent of the next.
  std::optional<std::string> taken_of;
  // Why a server has taken it for itself. The record says so, and gc does not spare it as it would a user's.
  std::optional<std::string> purpose;
};

struct Snapshot {
  store::RecordId id;
  double pause_ms = 0;
  // The sizes of the layers that are new since the VM's previous snapshot.
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;
};

// Durable on return. The VM stays as it was, running or paused.
Snapshot create_snapshot(const store::Store& store, const VmId& id, const SnapshotOptions& options,
                         Progress& progress);

// A snapshot that restores as `entry` does, with one layer for its memory and one above the image of each
// disk.
store::RecordId squash_snapshot(const store::Store& store, const store::Entry& entry,
                                const std::optional<std::string>& name, Progress& progress);

}  // namespace aenv::vm
