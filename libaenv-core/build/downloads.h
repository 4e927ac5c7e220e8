#pragma once

#include "build/network.h"
#include "build/selection.h"
#include "build/steps.h"

namespace aenv::build {

// The files that one ADD has downloaded. They are stored back to back in one scratch file in the state
// directory.
struct DownloadedFiles {
  UniqueFd file;
  std::vector<Item> items;  // in the order of the sources; each refers to a range of `file`
};

// Downloads the sources. It connects only to hosts that the policy of `network` allows, and fails rather than
// use the disk's reserved free space.
DownloadedFiles download_all(const BuildState& state, const Network& network,
                             const std::vector<Download>& sources);

}  // namespace aenv::build
