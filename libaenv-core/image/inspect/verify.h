#pragma once

#include "base/progress.h"
#include "image/inspect/subject.h"

namespace aenv::inspect {

struct Fault {
  std::optional<size_t> layer;  // empty for a fault of the filesystem
  std::string message;
  std::optional<layer::ByteRange> stored;  // where in the layer's file, if that is known
  // The ranges of the disk and the files that may read wrongly because of the fault, leaving out what higher
  // layers hide. Each field is nullopt if it could not be determined.
  std::optional<std::vector<layer::ByteRange>> disk;
  std::optional<std::vector<std::string>> files;
};

struct Verification {
  std::vector<Fault> faults;
  // Findings that are not faults for aenv, but may be mistakes, or would trouble another program that reads
  // the layers.
  std::vector<std::string> remarks;
  uint64_t checked_bytes = 0;
};

// Reads every byte of every layer, and checks structure, checksums and recorded digests. With
// `check_filesystem`, the directories, inodes and block maps of an ext4 on the disk are read too. Damage is
// reported, never thrown.
Verification verify(const Subject& subject, bool check_filesystem, Progress& progress);

// Returns the reason why containerd/overlaybd would refuse this valid layer, if there is one.
std::optional<std::string> remark_on_portability(const layer::Layer& layer);

}  // namespace aenv::inspect
