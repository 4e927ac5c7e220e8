#include "server/e2b/retention.h"

#include <sys/stat.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/lock.h"
#include "base/units.h"

namespace aenv::server {
namespace {

constexpr std::chrono::seconds kMaxAge = std::chrono::days(7);
constexpr std::chrono::seconds kMinUploadAge = std::chrono::hours(2);

struct Kept {
  Path path;
  std::chrono::seconds age;
  uint64_t size_bytes;
};

// Lists a folder's entries, oldest first.
std::vector<Kept> list_kept(const Path& folder) {
  std::vector<Kept> entries;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(folder, gone)) {
    if (struct stat status{}; ::lstat(entry.path().c_str(), &status) == 0) {
      entries.push_back({entry.path(), std::chrono::seconds(std::time(nullptr) - status.st_mtime),
                         static_cast<uint64_t>(status.st_size)});
    }
  }
  std::ranges::sort(entries, std::greater(), &Kept::age);
  return entries;
}

// A running build holds its folder's lock, which keeps the folder from being removed under it. Returns
// whether the folder is gone.
bool remove_unless_locked(const Path& path) {
  const auto lock = FileLock::try_acquire_existing(path, LockMode::kExclusive);
  if (lock) remove_tree(path);
  return lock || !path_exists(path);
}

void trim_builds(const store::Store& store, size_t max_count) {
  const std::vector<Kept> builds = list_kept(store.api() / "builds");
  size_t count = builds.size();
  for (const Kept& build : builds) {
    if ((count > max_count || build.age > kMaxAge) && remove_unless_locked(build.path)) --count;
  }
}

// Returns whether what is left is within the limits.
bool trim_uploads(const store::Store& store, size_t max_count, uint64_t max_bytes) {
  const std::vector<Kept> uploads = list_kept(store.api() / "uploads");
  size_t count = uploads.size();
  uint64_t total_bytes = 0;
  for (const Kept& upload : uploads) total_bytes += upload.size_bytes;
  const auto fits = [&] { return count <= max_count && total_bytes <= max_bytes; };
  for (const Kept& upload : uploads) {
    if (upload.age <= (fits() ? kMaxAge : kMinUploadAge)) break;
    remove_tree(upload.path);
    --count;
    total_bytes -= upload.size_bytes;
  }
  return fits();
}

}  // namespace

void forget_old_requests(const store::Store& store) {
  trim_builds(store, kMaxKeptBuilds);
  trim_uploads(store, kMaxKeptUploads, kMaxKeptUploadBytes);
}

void make_room_for_build(const store::Store& store) { trim_builds(store, kMaxKeptBuilds - 1); }

void make_room_for_upload(const store::Store& store, uint64_t size_bytes) {
  if (trim_uploads(store, kMaxKeptUploads - 1,
                   kMaxKeptUploadBytes - std::min(size_bytes, kMaxKeptUploadBytes)))
    return;
  fail(ErrorCode::kDiskFull,
       "the server keeps at most {} uploads, of {} together, and recent ones fill that; try again later",
       kMaxKeptUploads, format_size(kMaxKeptUploadBytes));
}

}  // namespace aenv::server
