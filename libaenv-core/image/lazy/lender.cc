#include "image/lazy/lender.h"

#include <algorithm>

#include "base/error.h"
#include "image/lazy/sources.h"
#include "storage/cache/fetcher_link.h"

namespace aenv::lazy {
namespace {

constexpr size_t kMaxSizes = 4096;

}  // namespace

Lender::Lender(store::Store store, const repo::Location& location, const repo::NetworkOptions& network)
    : store_(std::move(store)),
      server_(server_of(location)),
      source_(source_of(location, network)),
      repository_(repo::open_repository(location, network)) {}

cache::Stub Lender::stub_for(const PeerRead& read) const {
  cache::Stub claimed{.layer = read.layer,
                      .blob = read.blob,
                      .blob_size_bytes = read.blob_size_bytes,
                      .index_offset_bytes = read.blob_size_bytes,
                      .server = server_,
                      .sources = {source_}};
  std::optional<cache::Stub> own = cache::read_stub(store_.layer_path(read.layer));
  if (!own || own->cache_name() != claimed.cache_name()) return claimed;
  const auto is_ours = [&](const cache::BlobSource& source) { return source.location == source_.location; };
  if (own->blob_size_bytes != read.blob_size_bytes || std::ranges::none_of(own->sources, is_ours))
    fail(ErrorCode::kNotFound, "this node has no such blob from the cluster's repository");
  return std::move(*own);
}

// The blob's size decides where chunks lie in the cache's file, so the size that a peer states is checked
// against the repository.
void Lender::check_size(const PeerRead& read) {
  std::unique_lock lock(mutex_);
  if (!sizes_.contains(read.blob)) {
    lock.unlock();
    const uint64_t size_bytes = repository_->blob_size(read.blob);
    lock.lock();
    if (sizes_.size() >= kMaxSizes) sizes_.clear();
    sizes_[read.blob] = size_bytes;
  }
  if (const uint64_t size_bytes = sizes_.at(read.blob); size_bytes != read.blob_size_bytes)
    fail(ErrorCode::kUsage, "the blob has {} bytes, not {}", size_bytes, read.blob_size_bytes);
}

std::string Lender::cached(const PeerRead& read) const {
  return cache::read_cached(store_.root(), stub_for(read), read.range.offset_bytes, read.range.length_bytes);
}

std::string Lender::fetched(const PeerRead& read) {
  const cache::Stub stub = stub_for(read);
  const auto [offset_bytes, length_bytes] = read.range;
  std::string bytes = cache::read_cached(store_.root(), stub, offset_bytes, length_bytes);
  const size_t held_bytes = bytes.size();
  if (held_bytes == length_bytes) return bytes;
  if (!stub.tail) check_size(read);
  bytes.resize(length_bytes);
  cache::read_from_fetcher(store_.root(), stub.encode(), offset_bytes + held_bytes,
                           as_mutable_bytes(bytes).subspan(held_bytes), cache::Purpose::kForPeer);
  return bytes;
}

}  // namespace aenv::lazy
