#include "image/lazy/resumable_download.h"

#include <algorithm>

#include "base/sha256.h"
#include "image/lazy/download.h"

namespace aenv::lazy {
namespace {

using cache::ChunkRange;
using cache::kChunkBytes;

class Heartbeat final : public Progress {
 public:
  explicit Heartbeat(const DownloadOptions& options) : options_(options) {}
  void advance(uint64_t /*amount*/) override { options_.on_progress(0); }

 private:
  const DownloadOptions& options_;
};

// The file is never synced. If a power cut corrupts it, the check of the blob's digest fails, and the blob is
// fetched again.
void fetch_rest(Transfers& transfers, const std::shared_ptr<Blob>& blob, const Path& path,
                const DownloadOptions& options) {
  const std::shared_ptr<const cache::Stub> stub = blob->stub();
  Transfers::ReadOptions reading{.urgency = options.urgency, .keep = false, .timeout = options.timeout};
  reading.on_progress = [&] { options.on_progress(0); };
  std::vector<std::byte> part;
  for (uint64_t done = size_of(path);; done += part.size()) {
    const uint64_t left_bytes = stub->blob_size_bytes - std::min(done, stub->blob_size_bytes);
    options.reserve.check(DiskSpace::of(path), stub->download_bytes() - stub->blob_size_bytes + left_bytes);
    if (left_bytes == 0) return;
    part.resize(std::min(options.step_bytes - done % kChunkBytes, left_bytes));
    const std::vector<bool> cached = blob->entry().file()->listed(ChunkRange::covering(done, part.size()));
    transfers.read(blob, done, part, reading);
    pwrite_all(open_file(path, O_WRONLY).get(), part, done, path.native());
    options.on_progress(static_cast<uint64_t>(std::count(cached.begin(), cached.end(), false)) * kChunkBytes);
  }
}

}  // namespace

void download_resumably(const store::Store& store, Transfers& transfers, const cache::Stub& stub,
                        const DownloadOptions& options) {
  const Path path = downloads_folder(store) / stub.cache_name();
  // Create only this folder and not its parents, since the state directory may have been removed on purpose.
  std::error_code ignored;
  std::filesystem::create_directory(path.parent_path(), ignored);
  // The lock keeps two downloads of one blob from writing the same file, and keeps the Saver from discarding
  // it.
  std::optional<FileLock> lock;
  while (!(lock = FileLock::try_acquire(path, LockMode::kExclusive))) {
    options.on_progress(0);
    std::this_thread::sleep_for(Milliseconds(100));
  }
  if (!cache::is_stub(store.layer_path(stub.layer))) return remove_tree(path);

  const std::shared_ptr<Blob> blob = transfers.open(stub);
  const bool is_resumed = size_of(path) > 0;
  const auto erase_cached = [&] { blob->entry().erase({0, blob->entry().file()->chunk_count()}); };
  fetch_rest(transfers, blob, path, options);
  try {
    Heartbeat heartbeat(options);
    check_blob_digest(stub, sha256_file(path, heartbeat));
    store::Workspace workspace(store);
    install_checked_blob(workspace, stub, path, options.reserve, heartbeat);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDamaged) throw;
    remove_tree(path);
    // After a resumed download the fault may be in the earlier part, so keep the cache, which may be the last
    // copy.
    if (!is_resumed) erase_cached();
    throw;
  }
  remove_tree(path);
  erase_cached();
  remove_tree(cache::blocks_folder(store.root()) / stub.cache_name());
}

}  // namespace aenv::lazy
