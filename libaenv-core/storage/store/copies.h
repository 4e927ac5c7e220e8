#pragma once

#include "storage/store/store.h"

// A copy of a state directory that was made of links, as by `cp -al`, has the original's very locks, sockets
// and uppers. Through those a command would reach the original's processes and write to its disks.
namespace aenv::store {

// If the directory is not the one that its file "identity" was written in, this gives it files of its own in
// place of those that it shares. It is then what `cp -a` would have made. A moved directory is left alone.
void separate_from_original(const Store& store);

}  // namespace aenv::store
