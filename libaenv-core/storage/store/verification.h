#pragma once

#include <span>
#include <vector>

#include "base/file_identity.h"
#include "storage/store/store.h"

// Checking published layers before they are used. A layer that has been seen to match its digest gets an
// empty file in cache/verified/, named for its inode, size and modification time. So the layer is read again
// only after it has been written to or copied.
namespace aenv::store {

// Throws kDamaged if a layer is missing, cannot be read, or does not match its digest. The stub of a remote
// layer is accepted without a check.
void verify_layers(const Store& store, std::span<const Digest> digests);
// Whether the store has the layer's bytes, and they are sound. The stub of a remote layer does not count.
bool has_sound_layer(const Store& store, const Digest& digest);

// Notes that a layer matches its digest. `file` is the identity of the layer's file from before it was
// hashed. This never fails, since the note only saves time.
void note_verified(const Store& store, const Digest& digest, const FileIdentity& file);
// Call this for a file that is damaged although nothing wrote to it. It changes the modification time, so
// that the next user verifies the file again.
void mark_suspect(const Path& file);
// The files in cache/verified/ for layers that are gone, or have changed since they were verified.
std::vector<Path> find_stale_notes(const Store& store);

}  // namespace aenv::store
