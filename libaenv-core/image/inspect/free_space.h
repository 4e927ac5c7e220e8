#pragma once

#include <vector>

#include "storage/layer/byte_range.h"
#include "storage/layer/stack.h"

namespace aenv::inspect {

// Returns the ranges that would be free in a stack's ext4 once it was mounted, in ascending order. The result
// is empty if the free space cannot be determined for certain. Unlike FileSystem, this does not load
// libext2fs.
std::vector<layer::ByteRange> free_space(const layer::Stack& stack);

// The ranges that never hold a file's data: the filesystem's tables and its journal. They are coalesced, and
// empty if the filesystem is not understood.
std::vector<layer::ByteRange> fixed_structures(const layer::Stack& stack);

}  // namespace aenv::inspect
