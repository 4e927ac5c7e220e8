#pragma once

#include <vector>

#include "base/file.h"

namespace aenv::guest {

// The folders that the agent had to make on the guest's disk for a mount. Neither making nor removing them
// changes the times of the folder that they are in, so that an image's layers show no trace of them.
class MadeFolders {
 public:
  // Makes the folders of this path that are missing.
  void make(const Path& folder);
  // Removes those that are empty, and forgets them all.
  void remove();

 private:
  std::vector<Path> folders_;
};

}  // namespace aenv::guest
