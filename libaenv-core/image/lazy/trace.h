#pragma once

// What a start reads, in the format of containerd/overlaybd's prefetch traces.

#include <optional>
#include <string>
#include <vector>

#include "storage/layer/byte_range.h"
#include "storage/store/record.h"
#include "storage/store/store.h"

namespace aenv::lazy {

struct TracedRead {
  uint32_t layer = 0;      // indexes Record::all_layers
  layer::ByteRange range;  // of that layer's LSMT bytes

  bool operator==(const TracedRead&) const = default;
};
// A start's reads, in the order of first use.
using Trace = std::vector<TracedRead>;

constexpr uint64_t kMaxTraceBytes = 32 * kMiB;

std::string encode_trace(const Trace& trace);
// Throws kDamaged if the trace is malformed. It accepts the standard CRC-32C as well as overlaybd's variant.
Trace decode_trace(std::string_view bytes);

Path trace_path(const store::Store& store, const store::RecordId& id);
// Returns the record's encoded trace, or nullopt if the trace is missing or damaged.
std::optional<std::string> read_trace_file(const store::Store& store, const store::RecordId& id);
// Like read_trace_file, but first ends a recording that is in progress.
std::optional<std::string> load_trace(const store::Store& store, const store::RecordId& id);
// Replaces the trace of a record that is in the store. Throws kDamaged if decode_trace refuses the bytes.
void save_trace(const store::Store& store, const store::RecordId& id, std::string_view bytes);

}  // namespace aenv::lazy
