#pragma once

// What the bytes of a disk are used for.

#include "image/inspect/tree.h"

namespace aenv::inspect {

struct Claim {
  enum class Role {
    kData,
    kInode,
    kOverhead,   // see Placement
    kStructure,  // the filesystem's own
  };

  Role role;
  layer::ByteRange disk;
  std::string name;                // a path, or the structure's name
  uint64_t file_offset_bytes = 0;  // of data
};

// The claims on these coalesced ranges, cut to them and ascending. A file with several names claims under
// each. Of a damaged file, what is known is claimed.
std::vector<Claim> claims_on(FileSystem& filesystem, const std::vector<layer::ByteRange>& ranges,
                             const OnDamage& on_damage);

// How much of a layer's data is for one file, and how much of that is of no use at the top of the stack:
// either overwritten, or in no file any more.
struct Share {
  std::string path;
  uint64_t bytes = 0;
  uint64_t hidden_bytes = 0;
};

struct LayerUsage {
  Share total;
  std::vector<Share> files;  // as they were at that layer; the largest first
};

// Bottom first. What is not in `files` is the filesystem's structures, and blocks freed within the layer.
std::vector<LayerUsage> usage_by_layer(FileSystem& filesystem, Progress& progress);

}  // namespace aenv::inspect
