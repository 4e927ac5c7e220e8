#pragma once

// What a client asks of the block daemon. A connection carries one request, framed as in base/rpc.h. A daemon
// keeps running when aenv is upgraded, so the JSON of a request may gain fields but must never lose or change
// a field.

#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/disk_reserve.h"
#include "base/process.h"
#include "storage/block/export.h"
#include "storage/layer/byte_range.h"

namespace aenv::block {

// Most of these are the methods of Client that have the same names.
enum class DaemonOp {
  kAdd,
  kRelease,
  kRemove,
  kList,
  kStat,
  kRestack,
  kRebase,
  kResize,
  kFlush,
  kBeginTrim,
  kNeedsTrim,
  kTrim,
  kWatch,
  kStatus,
  kRestart,
  kStop,
  kHandOver,       // from a successor: see succession.h
  kExpectRestack,  // a flush, which a supervisor of release 9e763e8 asks for just before it stops its guest
};

// Only the fields that belong to `op` are sent.
struct DaemonRequest {
  DaemonOp op = DaemonOp::kStatus;
  std::string id;                           // the ID of the export that the request is about
  ExportRequest new_export;                 // kAdd
  std::optional<DiskReserve> disk_reserve;  // kAdd, for a writable export
  ProcessId holder;                         // kRelease and kWatch
  ProcessId daemon;                         // kHandOver: the daemon that the successor means to replace
  bool force = false;                       // kRemove and kStop
  Path destination;                         // kRestack
  std::vector<Path> layers;                 // kRebase
  uint64_t size_bytes = 0;                  // kResize
  std::vector<layer::ByteRange> unused;     // kNeedsTrim and kTrim
  std::vector<std::string> access;          // see storage/cache/source_access.h
};

// Decoding an operation that this release does not know throws kFailed, with the advice to restart the
// daemon.
void serialize(Codec& codec, DaemonRequest& request);

}  // namespace aenv::block
