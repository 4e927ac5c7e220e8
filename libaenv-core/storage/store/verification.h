#pragma once

#include <span>
#include <vector>

#include "base/file_identity.h"
#include "storage/store/store.h"

// Checking published layers before they are used. A layer that has been seen to match its digest gets an
// empty file in cache/verified/, named for its inode, size and modification time. So it is read again only
// after it has been written to or copied.
namespace aenv::store {

// Throws kDamaged if a layer is missing, cannot be read, or does not match its digest. Stubs pass.
void verify_layers(const Store& store, std::span<const Digest> digests);
// Whether the store has the layer's bytes, and they are sound. The stub of a remote layer does not count.
bool has_sound_layer(const Store& store, const Digest& digest);

// `file` is the layer as it was before it was read or hashed. This never fails: the note only saves time.
void note_verified(const Store& store, const Digest& digest, const FileIdentity& file);
// For a file that turns out to be damaged though nothing wrote to it. Whoever uses it next reads it first.
void mark_suspect(const Path& file);
// The notes about layers that are gone, or have changed since.
std::vector<Path> find_stale_notes(const Store& store);

}  // namespace aenv::store
