#pragma once

// What a user saves must not go on depending on the source of a remote layer. Whoever saves leaves a note and
// wakes the fetcher, which leases those layers in their repositories and downloads them.

#include <vector>

#include "base/file.h"

namespace aenv::cache {

// An empty file that exists while something saved may still have remote layers.
inline Path saved_note(const Path& state_directory) { return state_directory / "cache/saved-remotely"; }
// Durably, unless it is there.
void write_saved_note(const Path& state_directory);

// Call this once a snapshot, an image, a paused VM or a volume with these layers is durable. It does nothing
// unless one of them is remote, and then waits up to a second for the lease. What fails here is made up for
// by the next `aenv-store gc`.
void note_saved(const Path& state_directory, const std::vector<Path>& layers) noexcept;

// If the note exists, has the fetcher take up that work again. It does not wait.
void resume_saving(const Path& state_directory) noexcept;

}  // namespace aenv::cache
