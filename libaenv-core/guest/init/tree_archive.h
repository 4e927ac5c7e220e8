#pragma once

#include "base/disk_reserve.h"
#include "base/file.h"
#include "guest/init/account.h"

// The two halves of `aenv-vm cp`, of which one runs on the host and the other in the guest.
namespace aenv::guest {

// Writes a file or tree as a pax archive whose entries are named "tree" and "tree/...". Links are not
// followed.
void pack_tree(const Path& source, int output);

// Unpacks an archive from pack_tree as cp(1) would copy a tree called `name`: into `destination` if that is a
// folder, else as `destination`, whose parents are made. Modes, links and times survive. A file is written
// through a `destination` that is a device, a pipe or a link. Nothing in the archive can reach outside the
// one tree.
//
// `owner` is given in a guest, and then owns everything that is created. Without `owner`, the files belong to
// the caller, no devices or set-ID files are created, and a large copy stops when the destination's disk is
// down to its `reserve`.
void unpack_tree(int input, const Path& destination, const std::string& name,
                 const std::optional<Account>& owner, const DiskReserve& reserve = {});

// Unpacks an archive from pack_tree on the host as `name` in `folder`. A link of that name is not followed.
void unpack_tree_into(int input, const Path& folder, const std::string& name,
                      const DiskReserve& reserve = {});

// Writes the archive's one file to `destination`, which another process has opened with O_PATH as `handle`.
void unpack_file_through(int input, int handle, const Path& destination, const DiskReserve& reserve);

}  // namespace aenv::guest
