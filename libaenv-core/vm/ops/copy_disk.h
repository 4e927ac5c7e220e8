#pragma once

#include "vm/model/checkpoint.h"
#include "vm/ops/copy_sync.h"

// Disks of role kCopy, which hold a copy of a host's folder. The program aenv-copy-disk makes them, with
// copy_layers.h, so that commands need not load libext2fs.
namespace aenv::vm {

// Whether the VM's other disks and the guest's own mounts allow a disk at this absolute path.
bool may_mount_copy_at(const Path& guest_path, const Checkpoint& checkpoint);

// Whether one of two normal paths is the other, or lies beneath it.
bool paths_overlap(const Path& one, const Path& other);

// Returns a disk with the folder's files, owned by `user`, whose layers are in `place`. Returns nothing
// unless the root disk that has `root_layers` shows `guest_path` as new or empty, and knows the user.
std::optional<DiskState> make_copy_disk(const HostTree& folder, const Path& guest_path,
                                        const std::string& user, const std::vector<Path>& root_layers,
                                        const LayerPlace& place);

// Has the guest mount a disk that it has not had before. Throws kConflict if the disk would hide files that
// the guest has not written out, or has on another filesystem. In a later cold boot it is mounted like any
// drive.
void attach_new_copy(const agent::Connector& connector, size_t slot, const DiskState& disk,
                     Deadline deadline);

// Merges the layers that the host made for each disk. Call this before a checkpoint is published: the
// lower layers hold files that have since been changed or removed on the host, and were never given to the
// VM.
void merge_copy_layers(Checkpoint& checkpoint, const LayerPlace& place, Progress& progress);

// What aenv-copy-disk is asked, as JSON on its descriptor 3. The packed listing comes on its stdin. It
// answers with the JSON of a CopyDiskReply.
struct CopyDiskRequest {
  Path state_directory;
  Path workspace_folder;  // gets the layers, as a LayerPlace
  Path top;
  std::vector<std::string> exclusions;
  std::vector<Path> root_layers;
  Path guest_path;
  std::string user;
};

struct CopyDiskReply {
  uint64_t size_bytes = 0;
  std::vector<std::pair<std::string, uint64_t>>
      layers;  // the name and size of each file; none if there is no disk
};

void serialize(Codec& codec, CopyDiskRequest& request);
void serialize(Codec& codec, CopyDiskReply& reply);

}  // namespace aenv::vm
