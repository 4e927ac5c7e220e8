#pragma once

#include <set>

#include "image/repo/object_store.h"
#include "image/repo/repository.h"

namespace aenv::repo {

// A repository laid out in a bucket or a folder, as aenv-repository(5) describes.
std::unique_ptr<SharedRepository> open_object_repository(std::unique_ptr<ObjectStore> store);

constexpr size_t kLeaseIdDigits = 32;
// A lease that has not been written for this long counts for nothing.
constexpr std::chrono::days kLeaseLife{30};
// Writes the lease `id`, which keeps a prune from removing `blobs`. They replace the blobs that the lease
// listed before, and an empty set ends the lease. Throws kNotFound if the store holds no repository.
void set_lease(ObjectStore& store, const std::string& id, const std::set<Digest>& blobs);

}  // namespace aenv::repo
