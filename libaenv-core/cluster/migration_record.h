#pragma once

#include "server/common/sandboxes.h"
#include "cluster/placement.h"

namespace aenv::server {

// All that another node needs to take over a paused sandbox.
struct MigrationRecord {
  Sandbox sandbox;  // whose layers are all published
  Digest manifest;  // of a snapshot in the repository that has those layers

  [[nodiscard]] cluster::Requirements demand() const;

  [[nodiscard]] std::string encode() const;
  static MigrationRecord decode(std::string_view text);
};

}  // namespace aenv::server
