#pragma once

#include "storage/store/store.h"

// A copy of a state directory that was made of links, as by `cp -al`, shares its locks, sockets and uppers
// with the original. Through those shared files, a command would reach the original's processes and write to
// its disks.
namespace aenv::store {

// If the file "identity" was written in another directory, this state directory is a copy. Its shared files
// are then replaced with copies of their own, as if `cp -a` had made it. A directory that was only moved is
// left alone.
void separate_from_original(const Store& store);

}  // namespace aenv::store
