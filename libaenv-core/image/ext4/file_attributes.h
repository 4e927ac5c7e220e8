#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <ctime>
#include <map>
#include <string>

#include "base/bytes.h"

namespace aenv::image {

// What an inode holds besides its content. The defaults are those of a parent directory that has no entry of
// its own in the layer's archive.
struct FileAttributes {
  mode_t mode = S_IFDIR | 0755;  // includes the file type bits
  uint32_t uid = 0;
  uint32_t gid = 0;
  timespec modified{};
  timespec accessed{};
  std::map<std::string, std::string> xattrs;
};

// Some bytes of a file. Any part of the file that no piece covers is a hole.
struct FilePiece {
  uint64_t offset_bytes;
  ByteView bytes;
};

}  // namespace aenv::image
