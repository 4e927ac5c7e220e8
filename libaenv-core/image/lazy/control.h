#pragma once

// What commands ask of the fetcher. None of this loads the network libraries.

#include "base/json_fwd.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

enum class StartMode {
  kEither,  // prefetch the trace, or record one if there is none
  kRecord,  // record a new trace
  kWarm,    // prefetch the trace, and return when that is done
  kResume,  // prefetch the trace if there is one
  kCold,    // fetch only the indexes
};
void begin_start(const store::Store& store, const store::RecordId& id, StartMode mode);
// Saves what has been recorded for this image or snapshot so far, and records no more.
void finish_recording(const store::Store& store, const store::RecordId& id);

// The counters that aenv-cache(1) describes. Null if no fetcher runs.
Json fetcher_status(const store::Store& store);
// Evicts until the cache takes no more than this.
void trim_cache(const store::Store& store, uint64_t size_bytes);
// Returns once it has gone. Readers start another when they need one.
void stop_fetcher(const store::Store& store);

}  // namespace aenv::lazy
