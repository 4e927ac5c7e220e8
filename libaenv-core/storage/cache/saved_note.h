#pragma once

// What a user saves must not go on depending on the source of a remote layer. So a command that saves
// something with remote layers creates a marker file, the note, and wakes the fetcher, which leases those
// layers in their repositories and downloads them.

#include <vector>

#include "base/file.h"

namespace aenv::cache {

// An empty file that exists while something saved may still have remote layers.
inline Path saved_note(const Path& state_directory) { return state_directory / "cache/saved-remotely"; }
// Creates the note durably, unless it exists.
void write_saved_note(const Path& state_directory);

// Call this once a snapshot, an image, a paused VM or a volume with these layers is durable. It does nothing
// unless one of the layers is remote, and then waits up to a second for the lease. If it fails, the next
// `aenv-store gc` tries again.
void note_saved(const Path& state_directory, const std::vector<Path>& layers) noexcept;

// If the note exists, asks the fetcher to resume leasing and downloading the layers. This does not wait.
void resume_saving(const Path& state_directory) noexcept;

}  // namespace aenv::cache
