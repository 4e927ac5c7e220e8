#pragma once

// Linux reports a failed write to the disk only once, and then counts the pages as written. The next sync of
// the same layer, by a retry or by another process, would then succeed although nothing was stored.

#include "base/file.h"

namespace aenv::layer {

// Makes a sealed layer durable. After a failure it dirties every page of the file with write_again, so that
// the next call writes all of the file. If write_again fails too, the error is kDamaged.
void sync_sealed(const Path& path);

// Rewrites a file in place, so that its next sync writes all of it to the disk. Nobody else may be changing
// the file. Any failure is kDamaged.
void write_again(const Path& path);

}  // namespace aenv::layer
