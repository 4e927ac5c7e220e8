#pragma once

#include "storage/store/store.h"

// Bounds the builds and uploads that clients make the server keep.
namespace aenv::server {

constexpr size_t kMaxKeptBuilds = 1000;
constexpr size_t kMaxKeptUploads = 10'000;
constexpr uint64_t kMaxKeptUploadBytes = 64 * kGiB;

// Removes the builds and uploads that nothing has used for a week.
void forget_old_requests(const store::Store& store);

// Removes the oldest builds that are not running, until there is room for one more.
void make_room_for_build(const store::Store& store);

// Removes the least recently used uploads until a new upload of this size fits. Recent uploads are never
// removed, since their builds may be about to read them. Throws kDiskFull if the recent uploads leave no
// room.
void make_room_for_upload(const store::Store& store, uint64_t size_bytes);

}  // namespace aenv::server
