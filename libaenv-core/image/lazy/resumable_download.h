#pragma once

#include <functional>

#include "base/disk_reserve.h"
#include "image/lazy/transfers.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// The folder of partial downloads. It has a file for each blob that the fetcher is turning into an ordinary
// layer, named by the blob's cache name.
inline Path downloads_folder(const store::Store& store) { return store.cache() / "downloads"; }

struct DownloadOptions {
  Urgency urgency = Urgency::kWanted;
  uint64_t step_bytes = 4 * kMiB;
  std::optional<Milliseconds> timeout;  // in place of the setting fetch-timeout
  DiskReserve reserve;
  // Called often, with how much has come from the source since the last call. It may wait, or throw to stop.
  std::function<void(uint64_t fetched_bytes)> on_progress;
};

// Makes a remote layer an ordinary one, inside the fetcher. It uses the chunks that are cached, and resumes
// an earlier download, even one that another process began.
void download_resumably(const store::Store& store, Transfers& transfers, const cache::Stub& stub,
                        const DownloadOptions& options);

}  // namespace aenv::lazy
