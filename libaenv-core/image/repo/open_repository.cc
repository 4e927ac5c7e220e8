#include "image/repo/object_repository.h"
#include "image/repo/registry.h"

namespace aenv::repo {

std::unique_ptr<SharedRepository> open_repository(const Location& location, const NetworkOptions& options) {
  if (location.kind == Location::Kind::kRegistry) return open_registry(location, options);
  const bool bucket = location.kind == Location::Kind::kS3;
  return open_object_repository(bucket ? open_bucket(location, options) : open_folder(location));
}

}  // namespace aenv::repo
