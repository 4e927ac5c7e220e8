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
  kAhead,   // nobody needs it yet
  kWanted,  // a reader waits
};

// A remote blob that the fetcher has open.
class Blob {
 public:
  Blob(BlockCache& cache, cache::Stub stub);

  // Its name in the cache and its blob's size never change.
  [[nodiscard]] std::shared_ptr<const cache::Stub> stub() const;
  // Takes what a later stub for the same place in the cache knows better.
  void refresh(const cache::Stub& later);
  [[nodiscard]] BlockCache::Entry& entry() { return entry_; }
  // Throws kDamaged for a range that ends past the blob.
  void check_range(uint64_t offset_bytes, uint64_t length_bytes) const;
  [[nodiscard]] uint64_t failures() const { return failures_; }

 private:
  friend class Transfers;
  // A chunk from when it is asked for until it has arrived.
  struct Chunk {
    Urgency urgency = Urgency::kAhead;
    bool keep = false;
    bool for_peer = false;
    bool moving = false;
    bool settled = false;
    std::vector<std::byte> data;
    cache::Trust trust = cache::Trust::kNone;
    std::optional<Error> failure;
  };

  BlockCache::Entry entry_;
  std::atomic<uint64_t> failures_ = 0;

  mutable std::mutex stub_mutex_;
  std::shared_ptr<const cache::Stub> stub_;

  std::mutex mutex_;
  std::condition_variable_any settled_;
  std::map<uint64_t, std::shared_ptr<Chunk>> pending_;
  Clock::time_point last_arrival_;
  Deadline quiet_until_ = Deadline::after({});  // after a failure has been logged
};

// Gets chunks from their sources into the cache and to those who wait. A chunk is fetched once however many
// want it, queued neighbours travel in one request, and what is wanted goes before what is fetched ahead.
// Each server has threads of its own, so one that stalls delays no other. Thread-safe.
class Transfers {
 public:
  struct Counters {
    uint64_t requests = 0;
    uint64_t fetched_bytes = 0;
    uint64_t misses = 0;         // reads that had to wait
    Clock::duration waiting{};   // for how long at least one was waiting
    uint64_t waiting_reads = 0;  // now
  };
  struct ReadOptions {
    Urgency urgency = Urgency::kWanted;
    bool keep = true;  // in the cache
    bool read_ahead = false;
    // From the origin, and on threads of its own: two nodes that wait for each other must still answer.
    bool for_peer = false;
    // In place of the usual one. What has been asked for stays on its way when the read gives up.
    std::optional<Milliseconds> timeout;
    // Called now and then during a long read that is making progress.
    std::function<void()> on_progress;
  };

  // A read gives up, with kRetry, once nothing of its blob has arrived for `timeout`.
  Transfers(BlockCache& cache, BlobSources& sources, Milliseconds timeout, Progress& log);
  ~Transfers();

  // The one Blob for this stub's place in the cache.
  std::shared_ptr<Blob> open(const cache::Stub& stub);

  void read(const std::shared_ptr<Blob>& blob, uint64_t offset_bytes, MutableBytes buffer,
            const ReadOptions& options);
  // Queues those of these chunks that the cache lacks, and does not wait.
  void fetch_ahead(const std::shared_ptr<Blob>& blob, cache::ChunkRange chunks);
  // Until nothing of the blob is queued or moving.
  void await_quiet(Blob& blob);
  // Makes every wait end with an error, now and from now on.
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

  void call_for_thread(Server& server);
  void work(Server& server);
  void carry(Blob& blob, Chunks run);
  void count_waiting(bool begins);

  BlockCache& cache_;
  BlobSources& sources_;
  const Milliseconds timeout_;
  Progress& log_;
  std::stop_source stop_;

  std::mutex blobs_mutex_;
  std::condition_variable blob_closed_;
  std::map<std::string, std::weak_ptr<Blob>> blobs_;

  mutable std::mutex mutex_;  // taken after a blob's
  Counters counters_;
  Clock::time_point waiting_since_;
  std::map<std::string, Server> servers_;
};

// A blob as a Source, for reading a layer's structure inside the fetcher.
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
