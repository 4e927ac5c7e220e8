#pragma once

// Reaching the broker: the part of a node's aenv-api that knows its peers, and asks them for a fetcher or a
// pull. A connection carries one PeerRead, framed as in base/rpc.h. The broker then sends any number of
// these, and hangs up when it has nobody left to ask:
//   {"within_ms": N}  It is asking a peer, and its next message will come within this time.
//   {"length": N}     The next N bytes of the range follow, as a peer sent them. The answer is true if they
//   are
//                     right, and otherwise false, after which another peer is asked for the same.

#include "base/json_fwd.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"
#include "storage/layer/byte_range.h"

namespace aenv::lazy {

// Each stripe of a blob has one home among the members.
constexpr uint64_t kStripeBytes = kMiB;
constexpr uint64_t kMaxPeerReadBytes = 4 * kMiB;

// Part of a blob in the cluster's repository. It names no place, so it can lead a peer to no other.
struct PeerRead {
  Digest layer;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  layer::ByteRange range;  // begins with a chunk, and ends with one or with the blob
  bool whole = false;      // a part of it could not be checked
};
void to_json(Json& json, const PeerRead& read);
// A range that breaks these rules is kUsage.
void from_json(const Json& json, PeerRead& read);

// It is named for the repository, as repo::Location encodes that, so blobs of others find no broker.
Path broker_socket(const Path& state_directory, std::string_view location);

}  // namespace aenv::lazy
