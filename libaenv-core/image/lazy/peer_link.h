#pragma once

// The protocol of the broker: the part of a node's aenv-api that knows its peers, and asks them for blocks on
// behalf of a fetcher or a pull. A connection carries one PeerRead, framed as in base/rpc.h. The broker then
// sends any number of BrokerMessages, and closes the connection when it has no peer left to ask.

#include <optional>

#include "base/codec.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"
#include "storage/layer/byte_range.h"

namespace aenv::lazy {

// Blobs are divided into stripes of this size, and one member of the cluster is responsible for fetching each
// stripe.
constexpr uint64_t kStripeBytes = kMiB;
constexpr uint64_t kMaxPeerReadBytes = 4 * kMiB;

// A read of part of a blob in the cluster's repository. It names no location, so it cannot make a peer read
// from another repository.
struct PeerRead {
  Digest layer;
  Digest blob;
  uint64_t blob_size_bytes = 0;
  layer::ByteRange range;  // starts at a chunk boundary, and ends at one or at the blob's end
  bool whole = false;      // only the entire range is of use, since a part of it could not be checked
};
// Decoding throws kUsage if the range is empty, too long, outside the blob or not aligned to chunks.
void serialize(Codec& codec, PeerRead& read);

// Each message has one of these fields.
struct BrokerMessage {
  // The broker is asking a peer, and its next message will come within this time.
  std::optional<Milliseconds> within;
  // This many bytes of the range follow, as a peer sent them. The client answers true if they are correct.
  // After false, the broker asks another peer for the same bytes.
  std::optional<uint64_t> length_bytes;
};

void serialize(Codec& codec, BrokerMessage& message);

// The socket's name comes from the repository's encoded repo::Location, so blobs of other repositories find
// no broker.
Path broker_socket(const Path& state_directory, std::string_view location);

}  // namespace aenv::lazy
