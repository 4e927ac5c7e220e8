#pragma once

#include "base/progress.h"
#include "image/repo/repository.h"
#include "storage/store/workspace.h"

namespace aenv::image {

struct PushResult {
  Digest manifest;
  size_t layers = 0;  // how many distinct layers the record has
  size_t sent_layers = 0;
  uint64_t sent_bytes = 0;
};

// Sends the layers that the repository lacks, compressed, then the record, and then points `name` at the new
// manifest.
PushResult push(store::Workspace& workspace, const store::RecordId& id, repo::SharedRepository& repository,
                const std::string& name, Progress& progress);

}  // namespace aenv::image
