#pragma once

#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Says that a guest is about to start from this record, before any of its layers is opened. If some are
// remote, the fetcher prefetches the record's trace or, lacking one, records it, unless it is a snapshot that
// boots `cold`. This waits for no network, and a failure only makes the start slower.
void announce_start(const store::Store& store, const store::RecordId& id, const store::Record& record,
                    bool cold) noexcept;
// Like announce_start, for a guest that continues from a pause or a fork, and was once started from this
// record. What it reads says little about a start, so no trace is recorded.
void announce_resume(const store::Store& store, const store::RecordId& source) noexcept;

}  // namespace aenv::lazy
