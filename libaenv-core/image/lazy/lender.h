#pragma once

#include <map>
#include <mutex>

#include "image/lazy/peer_link.h"
#include "image/repo/repository.h"
#include "storage/store/store.h"

namespace aenv::lazy {

// Gives peers the blocks of one repository, and of no other. Thread-safe.
class Lender {
 public:
  Lender(store::Store store, const repo::Location& location, const repo::NetworkOptions& network);

  // Returns the leading part of the range that is in the cache, which may be empty.
  [[nodiscard]] std::string cached(const PeerRead& read) const;
  // Returns the whole range. The fetcher reads any uncached part straight from the repository, and caches it.
  std::string fetched(const PeerRead& read);

 private:
  // The stub through which to serve a read. Throws kNotFound if the store's own stub has this blob from
  // another repository of the same server.
  [[nodiscard]] cache::Stub stub_for(const PeerRead& read) const;
  void check_size(const PeerRead& read);

  const store::Store store_;
  const std::string server_;
  const cache::BlobSource source_;
  const std::unique_ptr<repo::Repository> repository_;
  std::mutex mutex_;  // peers' requests look up and add to `sizes_` on many threads
  std::map<Digest, uint64_t> sizes_;
};

}  // namespace aenv::lazy
