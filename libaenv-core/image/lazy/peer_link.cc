#include "image/lazy/peer_link.h"

#include "base/json.h"
#include "base/sha256.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::lazy {

void to_json(Json& json, const PeerRead& read) {
  json = {{"layer", read.layer},
          {"blob", read.blob},
          {"blob_size_bytes", read.blob_size_bytes},
          {"offset", read.range.offset_bytes},
          {"length", read.range.length_bytes},
          {"whole", read.whole}};
}

void from_json(const Json& json, PeerRead& read) {
  read = {json.at("layer").get<Digest>(),
          json.at("blob").get<Digest>(),
          json.at("blob_size_bytes").get<uint64_t>(),
          {json.at("offset").get<uint64_t>(), json.at("length").get<uint64_t>()},
          json.value("whole", false)};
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
