#include "image/lazy/transfers.h"

#include <algorithm>

#include "image/lazy/peer_link.h"

namespace aenv::lazy {
namespace {

using cache::ChunkRange;
using cache::kChunkBytes;

// These limits are for each server. Prefetching never takes all of its threads.
constexpr size_t kMaxThreads = 16;
constexpr unsigned kMaxThreadsAhead = 8;
constexpr uint64_t kMaxChunksPerRequest = kMiB / kChunkBytes;
constexpr uint64_t kMinChunksAhead = 2;
constexpr Milliseconds kFirstRetryDelay{100};
constexpr Milliseconds kMaxRetryDelay{2000};
constexpr std::chrono::minutes kLogInterval{1};

[[noreturn]] void fail_cancelled() { throw Error(ErrorCode::kStopping, "the fetcher is stopping"); }

// The chunks to read ahead after a miss. A round trip costs as much as several chunks, so a miss also fetches
// the absent chunks that follow it. Normally that is a few. After a run of cached chunks, which suggests a
// sequential reader, it is as many as that run has.
std::vector<uint64_t> likely_next(const cache::ChunkFile& file, ChunkRange read) {
  const std::vector<bool> before =
      file.listed({read.first - std::min(read.first, kMaxChunksPerRequest), read.first});
  const auto run = static_cast<uint64_t>(std::find(before.rbegin(), before.rend(), false) - before.rbegin());
  const uint64_t end = std::min(file.chunk_count(), read.end + std::max(kMinChunksAhead, run));
  std::vector<uint64_t> chunks;
  for (const bool present : file.listed({read.end, end})) {
    if (present) break;
    chunks.push_back(read.end + chunks.size());
  }
  return chunks;
}

}  // namespace

Blob::Blob(BlockCache& cache, cache::Stub stub)
    : entry_(cache, stub), stub_(std::make_shared<const cache::Stub>(std::move(stub))) {}

std::shared_ptr<const cache::Stub> Blob::stub() const {
  const std::scoped_lock lock(stub_mutex_);
  return stub_;
}

void Blob::refresh(const cache::Stub& later) {
  const std::scoped_lock lock(stub_mutex_);
  // A stub that was made for a peer's read has no tail and only says where the blob is, so it must not
  // replace a stub that has more information.
  const bool knows_more = later.blob_size_bytes == stub_->blob_size_bytes &&
                          (later.tail ? later.tail != stub_->tail : later.trust() > stub_->trust());
  if (!knows_more && later.sources == stub_->sources) return;
  auto changed = std::make_shared<cache::Stub>(knows_more ? later : *stub_);
  changed->sources = later.sources;
  stub_ = std::move(changed);
}

void Blob::check_range(uint64_t offset_bytes, uint64_t length_bytes) const {
  const uint64_t size_bytes = stub()->blob_size_bytes;
  if (offset_bytes > size_bytes || length_bytes > size_bytes - offset_bytes) {
    fail(ErrorCode::kDamaged, "{} bytes at offset {} lie past the blob's end", length_bytes, offset_bytes);
  }
}

Transfers::Transfers(BlockCache& cache, BlobSources& sources, Milliseconds timeout, Progress& log)
    : cache_(cache), sources_(sources), timeout_(timeout), log_(log) {}

Transfers::~Transfers() {
  cancel();
  // Threads are started only under this lock, and only if no stop was requested. Once the lock has been taken
  // here, no new thread can appear.
  { const std::scoped_lock lock(mutex_); }
  for (auto& server : servers_) server.second.threads.clear();
}

void Transfers::cancel() { stop_.request_stop(); }

std::shared_ptr<Blob> Transfers::open(const cache::Stub& stub) {
  const std::string name = stub.cache_name();
  std::unique_lock lock(blobs_mutex_);
  for (auto known = blobs_.find(name); known != blobs_.end(); known = blobs_.find(name)) {
    if (std::shared_ptr<Blob> blob = known->second.lock()) {
      lock.unlock();
      blob->refresh(stub);
      return blob;
    }
    blob_closed_.wait(lock);
  }
  std::shared_ptr<Blob> blob(new Blob(cache_, stub), [this, name](Blob* closing) {
    const std::scoped_lock forgetting(blobs_mutex_);
    delete closing;
    blobs_.erase(name);
    blob_closed_.notify_all();
  });
  blobs_[name] = blob;
  return blob;
}

Transfers::Chunks Transfers::claim(const std::shared_ptr<Blob>& blob, const std::vector<uint64_t>& indexes,
                                   const ReadOptions& options) {
  const Urgency urgency = options.urgency;
  Chunks claimed;
  if (indexes.empty()) return claimed;
  const std::scoped_lock lock(mutex_);
  if (stop_.stop_requested()) fail_cancelled();
  Server& server = servers_[blob->stub()->server + (options.for_peer ? " for peers" : "")];
  for (const uint64_t index : indexes) {
    std::shared_ptr<Blob::Chunk>& chunk = blob->pending_[index];
    if (!chunk ||
        (!chunk->in_flight && (chunk->urgency < urgency || (options.for_peer && !chunk->for_peer)))) {
      (urgency == Urgency::kWanted ? server.wanted : server.ahead).push_back({blob, index, options.for_peer});
    }
    if (!chunk) chunk = std::make_shared<Blob::Chunk>();
    chunk->urgency = std::max(chunk->urgency, urgency);
    chunk->keep |= options.keep;
    if (!chunk->in_flight) chunk->for_peer |= options.for_peer;
    claimed[index] = chunk;
  }
  wake_or_start_thread(server);
  return claimed;
}

void Transfers::read(const std::shared_ptr<Blob>& blob, uint64_t offset_bytes, MutableBytes buffer,
                     const ReadOptions& options) {
  blob->check_range(offset_bytes, buffer.size());
  const ChunkRange range = ChunkRange::covering(offset_bytes, buffer.size());
  // Under the lock a chunk is either pending or, if it was kept, in the cache.
  std::unique_lock lock(blob->mutex_);
  const std::shared_ptr<const cache::ChunkFile> file = blob->entry_.file();
  if (file->verdict() == cache::Verdict::kBad) {
    fail(ErrorCode::kDamaged,
         "its source does not hold the bytes that its digest names; once that is mended, run `aenv-cache "
         "clear`");
  }
  // A peer verifies the bytes itself, so any cached chunk will do, whatever its level of trust.
  const cache::Trust required = options.for_peer ? cache::Trust::kNone : blob->stub()->trust();
  std::vector<uint64_t> missing;
  for (uint64_t index = range.first; index < range.end; ++index) {
    if (!file->read(index, offset_bytes, buffer, required)) missing.push_back(index);
  }
  if (missing.empty()) return;
  if (options.read_ahead) claim(blob, likely_next(*file, range), {.urgency = Urgency::kAhead});

  const bool counts = options.urgency == Urgency::kWanted && !options.for_peer;
  if (counts) count_waiting(true);
  const ScopeExit uncount([&] {
    if (counts) count_waiting(false);
  });
  const Milliseconds timeout = options.timeout.value_or(timeout_);
  Clock::time_point give_up_at = Clock::now() + timeout;
  std::optional<Error> failure;
  const auto wait_until = [&](Clock::time_point time, const auto& done) {
    const bool result = blob->settled_.wait_until(lock, stop_.get_token(), time, done);
    if (stop_.stop_requested()) fail_cancelled();
    return result;
  };
  // The timeout counts from the arrival of the blob's last chunk, so that a slow link that keeps delivering
  // is not treated as down.
  const auto renew_or_give_up = [&] {
    if (Clock::now() < give_up_at) return;
    give_up_at = (failure ? Clock::time_point() : blob->last_arrival_) + timeout;
    if (Clock::now() >= give_up_at) {
      const std::string cause =
          failure ? failure->what() : describe_source(*blob->stub()) + " does not answer";
      // A caller that set its own timeout will retry, so the message does not say that we gave up.
      if (options.timeout) throw Error(ErrorCode::kRetry, cause);
      fail(ErrorCode::kRetry, "gave up after {:g} s: {}", std::chrono::duration<double>(timeout).count(),
           cause);
    }
    if (options.on_progress) options.on_progress();
  };

  for (Milliseconds pause = kFirstRetryDelay;; pause = std::min(2 * pause, kMaxRetryDelay)) {
    const Chunks claimed = claim(blob, std::exchange(missing, {}), options);
    for (const auto& item : claimed) {
      const Blob::Chunk& chunk = *item.second;
      while (!wait_until(give_up_at, [&] { return chunk.settled; })) renew_or_give_up();
      failure = chunk.failure;
      if (failure ? failure->is_temporary() : chunk.trust < required) {
        missing.push_back(item.first);
      } else if (!failure) {
        cache::copy_from_chunk(item.first, chunk.data, offset_bytes, buffer);
      } else {
        throw Error(failure->code(), failure->what());
      }
    }
    if (missing.empty()) return;
    failure = claimed.at(missing.front())->failure;
    if (!failure) continue;
    wait_until(std::min(give_up_at, Clock::now() + pause), [] { return false; });
    renew_or_give_up();
  }
}

void Transfers::fetch_ahead(const std::shared_ptr<Blob>& blob, ChunkRange chunks) {
  const std::scoped_lock lock(blob->mutex_);
  const std::shared_ptr<const cache::ChunkFile> file = blob->entry_.file();
  chunks.end = std::min(chunks.end, file->chunk_count());
  if (chunks.first >= chunks.end || file->verdict() == cache::Verdict::kBad) return;
  const std::vector<bool> present = file->listed(chunks);
  std::vector<uint64_t> missing;
  for (uint64_t index = chunks.first; index < chunks.end; ++index) {
    if (!present[index - chunks.first]) missing.push_back(index);
  }
  claim(blob, missing, {.urgency = Urgency::kAhead});
}

void Transfers::await_quiet(Blob& blob) {
  std::unique_lock lock(blob.mutex_);
  if (!blob.settled_.wait(lock, stop_.get_token(), [&] { return blob.pending_.empty(); })) fail_cancelled();
}

Transfers::Chunks Transfers::take_run(const Job& job, bool striped) {
  constexpr uint64_t kChunksPerStripe = kStripeBytes / kChunkBytes;
  const uint64_t index = job.chunk;
  const auto queued = [&](uint64_t at) -> std::shared_ptr<Blob::Chunk> {
    const auto found = job.blob->pending_.find(at);
    if (found == job.blob->pending_.end() || (striped && at / kChunksPerStripe != index / kChunksPerStripe))
      return nullptr;
    return !found->second->in_flight && found->second->for_peer == job.for_peer ? found->second : nullptr;
  };
  const std::shared_ptr<Blob::Chunk> asked = queued(index);
  if (!asked) return {};
  // Extend the request backwards only over chunks that are at least as urgent. Bytes arrive in order, so a
  // less urgent chunk in front would delay the one that was asked for.
  uint64_t first = index;
  while (first > 0 && index - first + 1 < kMaxChunksPerRequest && queued(first - 1) &&
         queued(first - 1)->urgency >= asked->urgency) {
    --first;
  }
  Chunks run;
  for (uint64_t at = first; run.size() < kMaxChunksPerRequest && queued(at); ++at) {
    run[at] = queued(at);
    run[at]->in_flight = true;
  }
  return run;
}

void Transfers::wake_or_start_thread(Server& server) {
  if (server.wanted.empty() && (server.ahead.empty() || server.threads_ahead >= kMaxThreadsAhead)) return;
  if (server.idle_threads > 0) {
    server.work.notify_one();
  } else if (server.threads.size() < kMaxThreads && !stop_.stop_requested()) {
    server.threads.emplace_back([this, &server] { work(server); });
  }
}

void Transfers::work(Server& server) {
  std::unique_lock lock(mutex_);
  for (;;) {
    ++server.idle_threads;
    server.work.wait(lock, stop_.get_token(), [&] {
      return !server.wanted.empty() || (!server.ahead.empty() && server.threads_ahead < kMaxThreadsAhead);
    });
    --server.idle_threads;
    if (stop_.stop_requested()) return;
    const unsigned ahead = server.wanted.empty() ? 1 : 0;
    std::deque<Job>& queue = ahead != 0 ? server.ahead : server.wanted;
    Job job = std::move(queue.front());
    queue.pop_front();
    server.threads_ahead += ahead;
    lock.unlock();

    const bool striped = sources_.is_striped(*job.blob->stub());
    std::unique_lock taking(job.blob->mutex_);
    Chunks run = take_run(job, striped);
    taking.unlock();
    if (!run.empty()) {
      lock.lock();
      ++counters_.requests;
      wake_or_start_thread(server);
      lock.unlock();
      fetch_run(*job.blob, std::move(run));
    }
    job.blob.reset();
    lock.lock();
    server.threads_ahead -= ahead;
  }
}

void Transfers::fetch_run(Blob& blob, Chunks run) {
  const std::shared_ptr<const cache::Stub> stub = blob.stub();
  const auto end_of = [&](uint64_t index) {
    return std::min((index + 1) * kChunkBytes, stub->blob_size_bytes);
  };
  uint64_t at = run.begin()->first * kChunkBytes;
  const bool for_peer = run.begin()->second->for_peer;
  const cache::Trust trust = for_peer ? cache::Trust::kNone : stub->trust();
  std::vector<std::byte> data;
  const auto settle_first = [&] {
    const auto first = run.extract(run.begin());
    Blob::Chunk& chunk = *first.mapped();
    std::unique_lock lock(blob.mutex_);
    if (chunk.keep) {
      lock.unlock();
      blob.entry_.put(first.key(), data, trust);
      lock.lock();
    }
    chunk.data = std::exchange(data, {});
    chunk.trust = trust;
    chunk.settled = true;
    blob.pending_.erase(first.key());
    blob.last_arrival_ = Clock::now();
    blob.settled_.notify_all();
  };
  const repo::Sink sink = [&](ByteView bytes) {
    {
      const std::scoped_lock lock(mutex_);
      counters_.fetched_bytes += bytes.size();
    }
    while (!bytes.empty() && !run.empty()) {
      const uint64_t end = end_of(run.begin()->first);
      const ByteView part = bytes.first(std::min(bytes.size(), end - at));
      data.insert(data.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      at += part.size();
      if (at == end) settle_first();
    }
  };

  std::optional<Error> failure;
  try {
    const auto read = for_peer ? &BlobSources::read_from_origin : &BlobSources::read;
    (sources_.*read)(*stub, {at, end_of(run.rbegin()->first) - at}, sink,
                     {Deadline::after(timeout_), stop_.get_token()});
    if (run.empty()) return;
    failure = Error(ErrorCode::kRetry, "its source sent too few bytes");
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure = Error(ErrorCode::kFailed, error.what());
  }

  const std::scoped_lock lock(blob.mutex_);
  if (!stop_.stop_requested()) {
    ++blob.failures_;
    // Limit how often failures are logged. A guest may wait days for its source, and the log must not fill
    // the disk meanwhile.
    if (blob.quiet_until_.passed()) {
      blob.quiet_until_ = Deadline::after(kLogInterval);
      log_.warn(fmt::format("layer {}: {}", stub->layer.short_hex(), failure->what()));
    }
  }
  const uint64_t failed_chunk = at / kChunkBytes;
  // Fail the queued prefetches too, since they would fail in the same way, one request after another.
  for (const auto& item : blob.pending_) {
    if (!item.second->in_flight && item.second->urgency == Urgency::kAhead) run.insert(item);
  }
  for (const auto& item : run) {
    // One corrupt chunk says nothing about the others, so their readers get kRetry and ask again.
    const bool is_bystander = failure->code() == ErrorCode::kDamaged && item.first != failed_chunk;
    item.second->failure = is_bystander ? Error(ErrorCode::kRetry, failure->what()) : *failure;
    item.second->settled = true;
    blob.pending_.erase(item.first);
  }
  blob.settled_.notify_all();
}

void Transfers::count_waiting(bool begins) {
  const std::scoped_lock lock(mutex_);
  if (begins) {
    ++counters_.misses;
    if (counters_.waiting_reads++ == 0) waiting_since_ = Clock::now();
  } else if (--counters_.waiting_reads == 0) {
    counters_.waiting += Clock::now() - waiting_since_;
  }
}

Transfers::Counters Transfers::counters() const {
  const std::scoped_lock lock(mutex_);
  Counters counters = counters_;
  if (counters.waiting_reads > 0) counters.waiting += Clock::now() - waiting_since_;
  return counters;
}

}  // namespace aenv::lazy
