#pragma once

#include <vector>

#include "storage/layer/byte_range.h"
#include "storage/layer/stack.h"

namespace aenv::inspect {

// What would be free in the ext4 on a stack once it was mounted, in ascending order. Empty if that cannot be
// told for certain. Unlike FileSystem, this does not load libext2fs.
std::vector<layer::ByteRange> free_space(const layer::Stack& stack);

}  // namespace aenv::inspect
