#pragma once

#include <atomic>

#include "image/lazy/chunk_sums.h"
#include "image/lazy/peer_link.h"
#include "image/lazy/sources.h"

namespace aenv::lazy {

// Reads what it can from peers, through the broker (see peer_link.h), and the rest from the origin, which is
// the blob's repository. Every chunk that `read` gives has been checked against the blob's sums, wherever it
// came from. A blob without sums comes from the origin alone.
class PeerSources final : public BlobSources {
 public:
  PeerSources(Path state_directory, BlobSources& origin)
      : state_directory_(std::move(state_directory)), origin_(origin) {}

  void read(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
            const repo::TransferLimit& limit) override;
  void read_from_origin(const cache::Stub& stub, repo::ByteRange range, const repo::Sink& sink,
                        const repo::TransferLimit& limit) override;
  [[nodiscard]] bool is_striped(const cache::Stub& stub) const override {
    return broker_of(stub).has_value();
  }

  // The bytes received so far. Those from peers count only if they were correct.
  [[nodiscard]] uint64_t peer_bytes() const { return peer_bytes_; }
  [[nodiscard]] uint64_t origin_bytes() const { return origin_bytes_; }

 private:
  // Checks some bytes, uses them if they are correct, and returns whether they were.
  using Consumer = std::function<bool(ByteView)>;
  struct KnownSums {
    std::mutex mutex;  // keeps concurrent reads of one blob from each fetching its sums
    std::optional<ChunkSums> sums;
    Deadline forget_at = Deadline::never();
  };

  [[nodiscard]] std::optional<Path> broker_of(const cache::Stub& stub) const;
  std::shared_ptr<const ChunkSums> sums_of(const cache::Stub& stub, const repo::TransferLimit& limit);
  ChunkSums load_sums(const cache::Stub& stub, const repo::TransferLimit& limit);
  void ask_origin(const cache::Stub& stub, repo::ByteRange range, uint64_t piece_bytes, const Consumer& take,
                  const repo::TransferLimit& limit);
  void ask_peers(const cache::Stub& stub, repo::ByteRange range, bool whole, const Consumer& take,
                 const repo::TransferLimit& limit);

  const Path state_directory_;
  BlobSources& origin_;
  std::atomic<uint64_t> peer_bytes_ = 0;
  std::atomic<uint64_t> origin_bytes_ = 0;
  std::atomic<Clock::time_point> broker_skipped_until_{};
  std::mutex mutex_;  // reads add to and expire `sums_` on many threads; not held while sums are fetched
  std::map<std::pair<Digest, uint64_t>, std::shared_ptr<KnownSums>> sums_;  // by tail and blob size
};

}  // namespace aenv::lazy
