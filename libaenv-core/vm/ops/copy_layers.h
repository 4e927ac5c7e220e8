#pragma once

#include "guest/archive/extractor.h"
#include "vm/ops/copy_disk.h"

// The layers of a disk that holds a copy of a host's folder. Only aenv-copy-disk runs this.
//
// The last copy of each folder is cached with its listing, and the next one is that stack with a layer of
// what has changed. Nothing is hashed or synced, since a start must not wait for either. So an entry of the
// cache is trusted only until the host boots again, and only while its files are untouched.
namespace aenv::vm {

struct FolderToCopy {
  Path top;
  std::vector<std::string> exclusions;
  std::string packed_listing;  // made with those exclusions
};

// Links the disk's layers into `place`.
CopyDiskReply make_copy_layers(const FolderToCopy& folder, guest::Owner owner, const LayerPlace& place);

// Looks at the root disk that has these layers. If `guest_path` is new or an empty folder there, this returns
// the IDs of `user`.
std::optional<guest::Owner> owner_if_vacant(const std::vector<Path>& root_layers, const Path& guest_path,
                                            const std::string& user);

}  // namespace aenv::vm
