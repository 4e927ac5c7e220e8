#pragma once

#include <functional>

#include "base/disk_reserve.h"
#include "image/lazy/transfers.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Holds the beginning of each blob that the fetcher is turning into an ordinary layer, under its cache name.
inline Path downloads_folder(const store::Store& store) { return store.cache() / "downloads"; }

struct DownloadOptions {
  Urgency urgency = Urgency::kWanted;
  uint64_t step_bytes = 4 * kMiB;
  std::optional<Milliseconds> timeout;  // in place of the setting fetch-timeout
  DiskReserve reserve;
  // Called often, with how much has come from the source since the last call. It may wait, or throw to stop.
  std::function<void(uint64_t fetched_bytes)> on_progress;
};

// Makes a remote layer an ordinary one, inside the fetcher. It takes what the cache has, and goes on where an
// earlier attempt ended, even one of another process.
void download_resumably(const store::Store& store, Transfers& transfers, const cache::Stub& stub,
                        const DownloadOptions& options);

}  // namespace aenv::lazy
