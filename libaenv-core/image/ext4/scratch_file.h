#pragma once

#include "base/file.h"
#include "base/random.h"

namespace aenv::image {

// The name that error messages use for a scratch file.
constexpr const char* kScratchFileName = "a temporary file in the state directory";

// A file without a name, whose space is freed when it is closed.
inline UniqueFd open_scratch_file(const Path& folder) {
  const Path path = folder / random_hex(16);
  UniqueFd fd = open_file(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  remove_tree(path);
  return fd;
}

}  // namespace aenv::image
