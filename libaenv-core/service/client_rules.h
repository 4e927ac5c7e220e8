#pragma once

// What a server's clients may not do, although its operator may.

#include "storage/store/settings.h"
#include "storage/store/volume.h"
#include "vm/model/spec.h"

namespace aenv::service {

// Throws kUsage for an image source that is not a registry: a file on this host, or a bucket.
void check_source_for_client(std::string_view word);

// Turns the network rules that a client gives into a limit, so that they cannot allow anything that the
// operator's policy denies.
void confine_network(const store::Settings& settings, vm::NetworkRequest& request);

// Checks a client's spec as a command line would be checked, and confines its network.
vm::VmSpec confine_spec(const store::Settings& settings, vm::VmSpec spec);

// A server holds this lock while a hidden VM (see hidden.h) reads or writes a volume's files. Other requests
// for the volume wait for the lock, so that they do not find the volume in use by a VM that clients cannot
// see.
FileLock lock_volume_access(const store::Store& store, const store::Volume& volume);
Path volume_access_lock_file(const store::Store& store, const store::Volume& volume);

}  // namespace aenv::service
