#pragma once

#include "base/codec.h"
#include "image/repo/repository.h"

namespace aenv::image {

struct ListedName {
  std::string name;
  std::string kind;  // "image", "snapshot", "index", "artifact", or "damaged"
  Digest manifest;
  uint64_t size_bytes = 0;  // of its blobs; 0 for an index
};
// Defines the JSON that `aenv-repo ls --json` prints.
void serialize(Codec& codec, ListedName& entry);

// Fetches the manifest of each name. A name that has been removed meanwhile is left out.
std::vector<ListedName> describe_names(repo::Repository& repository, const std::vector<std::string>& names);

}  // namespace aenv::image
