#pragma once

#include "base/disk_reserve.h"
#include "guest/protocol/session.h"
#include "vm/model/record.h"

namespace aenv::vm {

// What it takes to run commands in a VM, on this host or on a server.
struct Guest {
  VmId id;
  std::string label;  // for messages
  store::CommandDefaults defaults;
  agent::Connector connector;
};

// A path on the host, or in a VM, where a relative path starts from the image's working directory.
struct Place {
  std::optional<Guest> vm;
  Path path;
  // For a destination on the host: `path` is a folder, and the copy gets this name in it. If a symbolic link
  // already has that name, it is not followed, since the user did not choose the name.
  std::string name_in_folder;
};

// Copies a file or a tree as cp(1) does; "DIR/." stands for a folder's contents. Copies in a VM belong to
// `user`, or if that is empty to the image's default user. Copies on the host leave the `reserve` of their
// disk free.
void copy_tree(const Place& source, const Place& destination, const std::string& user, Progress& progress,
               const DiskReserve& reserve = {});

}  // namespace aenv::vm
