#include "image/lazy/peer_link.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/sha256.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::lazy {

void serialize(Codec& codec, BrokerMessage& message) {
  codec.optional("within_ms", message.within);
  codec.optional("length", message.length_bytes);
}

void serialize(Codec& codec, PeerRead& read) {
  codec.required("layer", read.layer);
  codec.required("blob", read.blob);
  codec.required("blob_size_bytes", read.blob_size_bytes);
  codec.required("offset", read.range.offset_bytes);
  codec.required("length", read.range.length_bytes);
  codec.defaulted("whole", read.whole);
  if (!codec.is_reading()) return;
  const auto [offset, length] = read.range;
  if (read.blob_size_bytes > cache::kMaxBlobBytes || offset > read.blob_size_bytes || length == 0 ||
      length > std::min(kMaxPeerReadBytes, read.blob_size_bytes - offset) ||
      offset % cache::kChunkBytes != 0 ||
      (length % cache::kChunkBytes != 0 && offset + length != read.blob_size_bytes)) {
    fail(ErrorCode::kUsage, "{} bytes at offset {} are not up to {} in whole chunks of a blob of {}", length,
         offset, kMaxPeerReadBytes, read.blob_size_bytes);
  }
}

Path broker_socket(const Path& state_directory, std::string_view location) {
  return cache::fetcher_folder(state_directory) / ("peers-" + sha256(location).hex().substr(0, 32));
}

}  // namespace aenv::lazy
