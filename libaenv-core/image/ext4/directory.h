#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"

struct struct_ext2_filsys;

namespace aenv::image {

using InodeNumber = uint32_t;

struct DirectoryEntry {
  InodeNumber inode;
  uint8_t type;  // EXT2_FT_*
};

// A directory's content, without "." and "..".
struct Directory {
  InodeNumber parent = 0;
  std::map<std::string, DirectoryEntry, std::less<>> entries;
};

// Returns the blocks of directory `self`: one plain block if that is enough, or else a hash tree. We encode
// them ourselves because libext2fs adds names one at a time, searches the whole directory for each, and
// cannot start a hash tree.
std::vector<std::byte> encode_directory(const struct_ext2_filsys& filesystem, InodeNumber self,
                                        const Directory& directory);

}  // namespace aenv::image
