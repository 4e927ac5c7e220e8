#pragma once

#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Tells the fetcher that a guest is about to start from this record. Call it before opening any of the
// record's layers. If some layers are remote, the fetcher prefetches the blocks in the record's trace, or
// records a trace if there is none. It does neither for a snapshot that boots `cold`. This function never
// waits for the network, and its failure only makes the start slower.
void announce_start(const store::Store& store, const store::RecordId& id, const store::Record& record,
                    bool cold) noexcept;
// Like announce_start, for a guest that continues from a pause or a fork, and was once started from this
// record. Such a guest's reads differ from those of a fresh start, so no trace is recorded.
void announce_resume(const store::Store& store, const store::RecordId& source) noexcept;

}  // namespace aenv::lazy
