#pragma once

// What a process asks of the fetcher. A fetcher outlives an upgrade, so the JSON of a request may gain fields
// but must never lose or change any.

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/deadline.h"
#include "base/digest.h"

namespace aenv::cache {

enum class FetcherOp {
  // Reads part of a blob. A reply that is a number says within how many milliseconds the next will come. The
  // bytes follow the first reply that is null.
  kRead,
  // Drops cached bytes that turned out to be wrong.
  kForget,
  // Lasts while a layer is open, and has no reply. The reader sends each read's offset and length as two u64,
  // unless the last Reporting byte that the fetcher sent was kOff.
  kWatch,
  // The reply comes when the remote `layers` are leased. See saved_note.h.
  kSaved,
  // For a stub whose reads could not be verified. The replies are those of kRead, but no bytes follow. The
  // layer has then been downloaded, unless its source can be trusted.
  kAdmit,
  // image/lazy/control.h describes these five.
  kStart,
  kFinish,
  kStatus,
  kTrim,
  kStop,
  // What the fetcher reads for an operation of a later release.
  kUnknown,
};

// What the fetcher does when a guest starts. The numbers are sent, so they must not change.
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
