#pragma once

#include "base/progress.h"
#include "image/inspect/subject.h"

namespace aenv::inspect {

struct Fault {
  std::optional<size_t> layer;  // empty for a fault of the filesystem
  std::string message;
  std::optional<layer::ByteRange> stored;  // where in the layer's file, if that is known
  // The ranges of the disk and the files that may read wrongly because of the fault, leaving out what higher
  // layers hide. Each is empty where that cannot be told.
  std::optional<std::vector<layer::ByteRange>> disk;
  std::optional<std::vector<std::string>> files;
};

struct Verification {
  std::vector<Fault> faults;
  // What is no fault here, but may be a mistake, or would trouble another reader.
  std::vector<std::string> remarks;
  uint64_t checked_bytes = 0;
};

// Reads every byte of every layer, and checks structure, checksums and recorded digests. With
// `check_filesystem`, the directories, inodes and block maps of an ext4 on the disk are read too. Damage is
// reported, never thrown.
Verification verify(const Subject& subject, bool check_filesystem, Progress& progress);

// Why containerd/overlaybd would refuse a layer that is sound.
std::optional<std::string> remark_on_portability(const layer::Layer& layer);

}  // namespace aenv::inspect
