#pragma once

#include <cstdint>

namespace aenv::guest {

// Writes the free ranges of the ext4 on the disk in a slot to a descriptor, each as its offset and its length
// in bytes, in two little-endian 64-bit words. Writes nothing unless the filesystem is mounted for writing. A
// range may belong to a file whose deletion is not yet on the disk.
void list_free_ranges(uint32_t slot, int output);

}  // namespace aenv::guest
