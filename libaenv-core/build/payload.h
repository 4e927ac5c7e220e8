#pragma once

#include <span>

#include "base/progress.h"
#include "build/mode_change.h"
#include "build/selection.h"

// What is done with the files that a step has selected.
namespace aenv::build {

// The SHA-256 of an item's content alone. Only a regular file that is not a hard link has content.
Digest digest_of_file(const Item& item, Progress& progress);

// A digest of all that a copy preserves, except times. It reads every file.
Digest digest_of_content(const std::vector<Item>& items, Progress& progress);

// A digest of the metadata that changes whenever one of these files does, such as times, sizes and inode
// numbers. It reads no file.
Digest digest_of_status(const std::vector<Item>& items);
// Whether a file changed so recently that another change might get the same time.
bool changed_just_now(const std::vector<Item>& items);

// Writes the archive that guest/init/build_jobs.h describes. `chmod` is for every entry.
void write_archive(std::span<const Item> items, const ModeChange& chmod, int fd, Progress& progress);

// Whether the item is a file that holds a tar archive with at least one entry, plain or compressed.
bool is_tar_archive(const Item& item);
// Writes such a file without its compression. Its entries are left for the guest's extractor to check.
void write_decompressed(const Item& item, int fd, Progress& progress);

}  // namespace aenv::build
