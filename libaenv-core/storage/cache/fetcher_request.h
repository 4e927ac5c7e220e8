#pragma once

// What a process asks of the fetcher. A fetcher keeps running when aenv is upgraded, so the JSON of a request
// may gain fields but must never lose or change a field.

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/deadline.h"
#include "base/digest.h"

namespace aenv::cache {

enum class FetcherOp {
  // Reads part of a blob. A reply that is a number says within how many milliseconds the next reply will
  // come. The bytes follow the first reply that is null.
  kRead,
  // Drops cached bytes that turned out to be wrong.
  kForget,
  // Reports a reader's reads to the fetcher. The connection stays open while the layer is open, and the
  // request has no reply. The reader sends each read's offset and length as two u64, unless the last
  // Reporting byte that the fetcher sent was kOff.
  kWatch,
  // Says that something was saved that depends on the remote `layers`. The reply comes when they are leased
  // in their repositories. See saved_note.h.
  kSaved,
  // Makes a layer safe to read when its stub gives no way to verify single reads. The fetcher downloads the
  // whole layer, unless the layer's source can be trusted. The replies are those of kRead, but no bytes
  // follow.
  kAdmit,
  // image/lazy/control.h describes these five.
  kStart,
  kFinish,
  kStatus,
  kTrim,
  kStop,
  // The value to which an operation of a later release is decoded.
  kUnknown,
};

// What the fetcher does when a guest starts. A trace is a recorded list of the reads that an earlier start
// made. The numbers are sent between processes, so they must not change.
enum class StartMode {
  kEither = 0,  // prefetch the trace, or record one if there is none
  kRecord = 1,  // record a new trace
  kWarm = 2,    // prefetch the trace, and return when that is done
  kResume = 3,  // prefetch the trace if there is one
  kCold = 4,    // fetch only the indexes
};

// Only the fields that belong to `op` are sent.
struct FetcherRequest {
  FetcherOp op = FetcherOp::kStatus;
  std::string stub;                     // kRead, kForget, kWatch and kAdmit: as Stub::encode gives it
  uint64_t offset_bytes = 0;            // kRead and kForget
  uint64_t length_bytes = 0;            // kRead and kForget
  bool keep = false;                    // kRead: what is fetched enters the cache
  bool for_peer = false;                // kRead: no peer is asked
  std::optional<Milliseconds> timeout;  // kRead: shortens the setting fetch-timeout
  std::vector<std::string> layers;      // kSaved: their digests in hex
  Digest record;                        // kStart and kFinish: the ID of an image or snapshot
  StartMode mode = StartMode::kEither;  // kStart
  uint64_t size_bytes = 0;              // kTrim
  std::vector<std::string> access;      // see source_access.h
};

void serialize(Codec& codec, FetcherRequest& request);

}  // namespace aenv::cache
