#pragma once

#include <atomic>
#include <deque>
#include <thread>

#include "base/progress.h"
#include "image/lazy/block_cache.h"
#include "image/lazy/sources.h"
#include "storage/layer/source.h"

namespace aenv::lazy {

enum class Urgency {
  kAhead,   // a prefetch, which no reader needs yet
  kWanted,  // a reader waits
};

// A remote blob that the fetcher has open.
class Blob {
 public:
  Blob(BlockCache& cache, cache::Stub stub);

  // A later stub may replace this one, but the cache name and the blob's size never change.
  [[nodiscard]] std::shared_ptr<const cache::Stub> stub() const;
  // Updates the sources, and the sums or trust, from a later stub with the same cache name.
  void refresh(const cache::Stub& later);
  [[nodiscard]] BlockCache::Entry& entry() { return entry_; }
  // Throws kDamaged for a range that ends past the blob.
  void check_range(uint64_t offset_bytes, uint64_t length_bytes) const;
  [[nodiscard]] uint64_t failures() const { return failures_; }

 private:
  friend class Transfers;
  // The state of a chunk, from the time it is requested until it has arrived.
  struct Chunk {
    Urgency urgency = Urgency::kAhead;
    bool keep = false;
    bool for_peer = false;
    bool in_flight = false;
    bool settled = false;
    std::vector<std::byte> data;
    cache::Trust trust = cache::Trust::kNone;
    std::optional<Error> failure;
  };

  BlockCache::Entry entry_;
  std::atomic<uint64_t> failures_ = 0;

  mutable std::mutex stub_mutex_;  // `refresh` replaces `stub_` while transfers copy the pointer
  std::shared_ptr<const cache::Stub> stub_;

  // Keeps a chunk from arriving between a reader's look in the cache and its look in `pending_`, which would
  // fetch the chunk twice. It guards the fields below, and the pending chunks.
  std::mutex mutex_;
  std::condition_variable_any settled_;
  std::map<uint64_t, std::shared_ptr<Chunk>> pending_;
  Clock::time_point last_arrival_;
  Deadline quiet_until_ = Deadline::after({});  // no further failure is logged until then
};

// Fetches chunks from their sources, for the cache and for waiting readers. A chunk is fetched once however
// many readers want it, queued neighbours share one request, and chunks that a reader waits for go before
// prefetched ones. Each server has threads of its own, so a stalled server delays no other. Thread-safe.
class Transfers {
 public:
  struct Counters {
    uint64_t requests = 0;
    uint64_t fetched_bytes = 0;
    uint64_t misses = 0;         // reads that had to wait
    Clock::duration waiting{};   // the total time during which any read was waiting
    uint64_t waiting_reads = 0;  // reads that are waiting now
  };
  struct ReadOptions {
    Urgency urgency = Urgency::kWanted;
    bool keep = true;  // whether to store the fetched chunks in the cache
    bool read_ahead = false;
    // The read is for a peer. It goes to the origin, on separate threads, so that two nodes that wait for
    // each other can still answer each other.
    bool for_peer = false;
    // Replaces the timeout that Transfers was given. Chunks that were requested are still fetched after the
    // read gives up.
    std::optional<Milliseconds> timeout;
    // Called now and then during a long read that is making progress.
    std::function<void()> on_progress;
  };

  // A read gives up, with kRetry, once nothing of its blob has arrived for `timeout`.
  Transfers(BlockCache& cache, BlobSources& sources, Milliseconds timeout, Progress& log);
  ~Transfers();

  // Returns the one Blob for this stub's cache name, and opens it if need be.
  std::shared_ptr<Blob> open(const cache::Stub& stub);

  void read(const std::shared_ptr<Blob>& blob, uint64_t offset_bytes, MutableBytes buffer,
            const ReadOptions& options);
  // Queues those of these chunks that the cache lacks, and does not wait.
  void fetch_ahead(const std::shared_ptr<Blob>& blob, cache::ChunkRange chunks);
  // Waits until no chunk of the blob is queued or being fetched.
  void await_quiet(Blob& blob);
  // Makes every current and future wait end with an error.
  void cancel();

  [[nodiscard]] Counters counters() const;

 private:
  using Chunks = std::map<uint64_t, std::shared_ptr<Blob::Chunk>>;
  struct Job {
    std::shared_ptr<Blob> blob;
    uint64_t chunk;
    bool for_peer;
  };
  struct Server {
    std::deque<Job> wanted;
    std::deque<Job> ahead;
    unsigned idle_threads = 0;
    unsigned threads_ahead = 0;
    std::condition_variable_any work;
    std::vector<std::jthread> threads;
  };

  // These two are called with the blob's mutex held.
  Chunks claim(const std::shared_ptr<Blob>& blob, const std::vector<uint64_t>& indexes,
               const ReadOptions& options);
  static Chunks take_run(const Job& job, bool striped);

  void wake_or_start_thread(Server& server);
  void work(Server& server);
  void fetch_run(Blob& blob, Chunks run);
  void count_waiting(bool begins);

  BlockCache& cache_;
  BlobSources& sources_;
  const Milliseconds timeout_;
  Progress& log_;
  std::stop_source stop_;

  // Keeps a blob from being opened again before its previous Blob, with its cache entry, has been destroyed.
  std::mutex blobs_mutex_;
  std::condition_variable blob_closed_;
  std::map<std::string, std::weak_ptr<Blob>> blobs_;

  // Keeps a job from being queued just as the last thread goes idle, or after the destructor has begun. It
  // guards the fields below, and is taken after a blob's mutex.
  mutable std::mutex mutex_;
  Counters counters_;
  Clock::time_point waiting_since_;
  std::map<std::string, Server> servers_;
};

// A blob as a ByteSource, for reading a layer's structure inside the fetcher.
class FetchingSource final : public layer::ByteSource {
 public:
  FetchingSource(Transfers& transfers, std::shared_ptr<Blob> blob)
      : transfers_(transfers),
        blob_(std::move(blob)),
        name_("remote layer " + blob_->stub()->layer.short_hex()) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] uint64_t size_bytes() const override { return blob_->stub()->blob_size_bytes; }
  void read(uint64_t offset_bytes, MutableBytes buffer) const override {
    transfers_.read(blob_, offset_bytes, buffer, {.urgency = Urgency::kAhead});
  }

 private:
  Transfers& transfers_;
  std::shared_ptr<Blob> blob_;
  std::string name_;
};

}  // namespace aenv::lazy
