#pragma once

// What commands ask of the fetcher. None of this loads the network libraries.

#include <optional>

#include "base/codec.h"
#include "storage/cache/fetcher_request.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

using cache::StartMode;

// The counters that aenv-cache(1) describes.
struct FetcherStatus {
  pid_t pid = 0;
  std::optional<bool> on_demand;  // empty if the fetcher is of release 9e763e8, which does not report it
  uint64_t limit_bytes = 0;
  uint64_t requests = 0;
  uint64_t fetched_bytes = 0;
  uint64_t peer_bytes = 0;
  uint64_t origin_bytes = 0;
  uint64_t misses = 0;
  Milliseconds waiting{};
  uint64_t waiting_reads = 0;
  uint64_t recordings = 0;
};

void serialize(Codec& codec, FetcherStatus& status);
// Tells the fetcher that a guest is about to start from this image or snapshot.
void begin_start(const store::Store& store, const store::RecordId& id, StartMode mode);
// Saves what has been recorded for this image or snapshot so far, and records no more.
void finish_recording(const store::Store& store, const store::RecordId& id);

// Returns nullopt if no fetcher is running.
std::optional<FetcherStatus> fetcher_status(const store::Store& store);
// Evicts blocks until the cache takes at most `size_bytes`.
void trim_cache(const store::Store& store, uint64_t size_bytes);
// Stops the fetcher, and waits for it to exit. Readers start a new fetcher when they need one.
void stop_fetcher(const store::Store& store);

}  // namespace aenv::lazy
