#pragma once

#include "cluster/placement.h"
#include "vm/model/record.h"

namespace aenv::cluster {

// All that another node needs to take over a paused VM. etcd has one for each VM that is stored.
struct MigrationRecord {
  vm::VmRecord vm;  // all of the VM's layers are published
  vm::Profile profile;
  Digest manifest;  // the manifest of a snapshot in the repository that has those layers

  [[nodiscard]] Requirements requirements() const;
  // The text leaves out what concerns only this host, such as process IDs, and what the snapshot has already.
  [[nodiscard]] std::string encode() const;
  static MigrationRecord decode(std::string_view text);
};

}  // namespace aenv::cluster
