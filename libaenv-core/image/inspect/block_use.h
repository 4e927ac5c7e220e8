#pragma once

// What the bytes of a disk are used for.

#include "image/inspect/tree.h"

namespace aenv::inspect {

struct BlockUse {
  enum class Role {
    kData,
    kInode,
    kOverhead,   // see FileLayout
    kStructure,  // the filesystem's own metadata
  };

  Role role;
  layer::ByteRange disk;
  std::string name;                // a path, or the structure's name
  uint64_t file_offset_bytes = 0;  // for kData, where in the file these bytes are
};

// Finds what uses each part of `ranges`, which must be coalesced. The uses are clipped to the ranges, and
// sorted by their offset on the disk. A file with several names has uses under each. A damaged file has
// uses for what could be read of it.
std::vector<BlockUse> find_block_uses(FileSystem& filesystem, const std::vector<layer::ByteRange>& ranges,
                                      const OnDamage& on_damage);

// How much of a layer's data is for one file, and how much of that is of no use at the top of the stack:
// either overwritten, or in no file any more.
struct FileUsage {
  std::string path;
  uint64_t bytes = 0;
  uint64_t hidden_bytes = 0;
};

struct LayerUsage {
  FileUsage total;
  std::vector<FileUsage> files;  // as they were at that layer; the largest first
};

// Returns the usage of each layer, bottom first. The bytes that `files` does not account for are the
// filesystem's structures, and blocks that were written and then freed within the layer.
std::vector<LayerUsage> usage_by_layer(FileSystem& filesystem, Progress& progress);

}  // namespace aenv::inspect
