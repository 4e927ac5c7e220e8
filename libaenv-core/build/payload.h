#pragma once

#include <span>

#include "base/progress.h"
#include "build/mode_change.h"
#include "build/selection.h"

// Hashes and archives the files that a step has selected.
namespace aenv::build {

// The SHA-256 of an item's content alone. Only a regular file that is not a hard link has content.
Digest digest_of_file(const Item& item, Progress& progress);

// A digest of the files' content and of all the metadata that a copy preserves, except times. It reads every
// file.
Digest digest_of_content(const std::vector<Item>& items, Progress& progress);

// A digest of the metadata that changes whenever one of these files does, such as times, sizes and inode
// numbers. It reads no file.
Digest digest_of_status(const std::vector<Item>& items);
// Whether any of the files changed so recently that a further change might leave its timestamp the same.
bool changed_just_now(const std::vector<Item>& items);

// Writes the archive that guest/init/build_jobs.h describes. `chmod` is applied to every entry but symlinks.
void write_archive(std::span<const Item> items, const ModeChange& chmod, int fd, Progress& progress);

// Whether the item is a file that holds a tar archive with at least one entry, plain or compressed.
bool is_tar_archive(const Item& item);
// Writes the decompressed content of a tar archive to `fd`. The guest's extractor checks the entries later.
void write_decompressed(const Item& item, int fd, Progress& progress);

}  // namespace aenv::build
