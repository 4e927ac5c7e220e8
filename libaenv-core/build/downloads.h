#pragma once

#include "build/network.h"
#include "build/selection.h"
#include "build/steps.h"

namespace aenv::build {

// The files that one ADD has downloaded. They lie end to end in a scratch file in the state directory.
struct DownloadedFiles {
  UniqueFd file;
  std::vector<Item> items;  // in the order of the sources; they borrow `file`
};

// Connects only where that network's policy allows, and leaves the disk's reserve free.
DownloadedFiles download_all(const Site& site, const Network& network, const std::vector<Download>& sources);

}  // namespace aenv::build
