#pragma once

// Linux reports a failed write to the disk once, and then counts the pages as written. Whoever syncs the same
// layer next, be it a retry or another process, would succeed with nothing stored.

#include "base/file.h"

namespace aenv::layer {

// Makes a sealed layer durable. After a failure the next call has all of it to write, unless the error is
// kDamaged.
void sync_sealed(const Path& path);

// Leaves all of a file to be written at its next sync. Nobody may be changing it. Any failure is kDamaged.
void write_again(const Path& path);

}  // namespace aenv::layer
