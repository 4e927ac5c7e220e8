#include "image/lazy/completion.h"

#include "base/sha256.h"
#include "base/stoppable_sleep.h"
#include "image/lazy/cached_source.h"
#include "image/lazy/download.h"

namespace aenv::lazy {
namespace {

using cache::kChunkBytes;
using cache::Verdict;

constexpr Milliseconds kPollInterval{200};
constexpr Milliseconds kYieldTime{20};
constexpr std::chrono::seconds kRetryInterval{10};

Digest digest_of(const layer::ByteSource& source, const std::stop_token& stop) {
  Sha256 hash;
  read_in_order(source, [&](ByteView bytes) {
    if (stop.stop_requested()) fail(ErrorCode::kRetry, "the fetcher is stopping");
    hash.update(bytes);
  });
  return hash.finish();
}

}  // namespace

Completion::Completion(BlockCache& cache, Transfers& transfers, const Options& options, Progress& log,
                       IsWanted is_wanted)
    : cache_(cache),
      transfers_(transfers),
      options_(options),
      log_(log),
      is_wanted_(std::move(is_wanted)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

std::shared_ptr<void> Completion::add(std::shared_ptr<Blob> blob) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(tasks_, [](const std::weak_ptr<Task>& task) { return task.expired(); });
  for (const std::weak_ptr<Task>& known : tasks_) {
    if (std::shared_ptr<Task> task = known.lock(); task && task->blob == blob) return task;
  }
  auto task = std::make_shared<Task>(Task{std::move(blob), Deadline::after(options_.download_delay)});
  tasks_.push_back(task);
  return task;
}

std::shared_ptr<Completion::Task> Completion::next_task() {
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<Task>& known : tasks_) {
    if (std::shared_ptr<Task> task = known.lock(); task && task->next_attempt.passed()) return task;
  }
  return nullptr;
}

void Completion::run(const std::stop_token& stop) {
  // The limit may be smaller than the previous fetcher's.
  cache_.trim(cache_.limit_bytes());
  while (options_.download_bytes_per_second > 0 && !stop.stop_requested()) {
    const std::shared_ptr<Task> task = next_task();
    if (!task) {
      sleep_until(Clock::now() + kPollInterval, stop);
      continue;
    }
    task->next_attempt = Deadline::after(kRetryInterval);
    try {
      if (task->blob->entry().file()->verdict() == Verdict::kNone && download(task, stop))
        verify(*task, stop);
    } catch (const std::exception& error) {
      if (stop.stop_requested()) return;
      log_.warn(fmt::format("completing layer {}: {}", task->blob->stub()->layer.short_hex(), error.what()));
      task->next_attempt = Deadline::after(kRetryInterval);
    }
  }
}

// Whether the rest of the blob fits in the cache. A tenth of the cache is left free, because otherwise the
// next miss would evict what was just fetched.
bool Completion::fits(Blob& blob) const {
  const uint64_t missing_bytes = blob.stub()->blob_size_bytes - blob.entry().file()->listed_bytes();
  return missing_bytes == 0 || (missing_bytes <= cache_.disk_room_bytes() &&
                                cache_.open_bytes() + missing_bytes <= cache_.limit_bytes() / 10 * 9);
}

// Fetches the blob's missing chunks. Returns true once the cache has all of them.
bool Completion::download(const std::shared_ptr<Task>& task, const std::stop_token& stop) {
  Blob& blob = *task->blob;
  if (!fits(blob)) return false;
  const uint64_t rate = options_.download_bytes_per_second;
  const uint64_t step = step_bytes_at(rate) / kChunkBytes;
  const uint64_t count = blob.entry().file()->chunk_count();
  for (uint64_t first = 0; first < count; first += step) {
    const cache::ChunkRange chunks{first, std::min(count, first + step)};
    const auto count_missing = [&] {
      const std::vector<bool> present = blob.entry().file()->listed(chunks);
      return static_cast<uint64_t>(std::count(present.begin(), present.end(), false));
    };
    const uint64_t missing = count_missing();
    if (missing == 0) continue;
    while (transfers_.counters().waiting_reads > 0 && sleep_until(Clock::now() + kYieldTime, stop)) {
    }
    const bool closed = task.use_count() == 1;
    if (closed || stop.stop_requested() || !is_wanted_(blob.stub()->layer)) return false;
    const Clock::time_point began = Clock::now();
    transfers_.fetch_ahead(task->blob, chunks);
    transfers_.await_quiet(blob);
    // Chunks are still missing, which means that the source or the disk has failed.
    if (count_missing() > 0) {
      task->next_attempt = Deadline::after(kRetryInterval);
      return false;
    }
    sleep_until(began + std::chrono::microseconds(missing * kChunkBytes * 1'000'000 / rate), stop);
  }
  return true;
}

void Completion::verify(Task& task, const std::stop_token& stop) {
  BlockCache::Entry& entry = task.blob->entry();
  const std::shared_ptr<const cache::Stub> stub = task.blob->stub();
  const auto cached = std::make_shared<const CachedSource>(entry.file(), *stub);
  try {
    check_blob_digest(*stub, digest_of(*cached, stop));
    if (stub->layer != stub->blob) check_layer_digest(*stub, digest_of(*unpack(*stub, cached), stop));
    task.mismatched = false;
    entry.set_verdict(Verdict::kGood);
  } catch (const Error& error) {
    if (const std::optional<uint64_t> chunk = cached->absent()) {
      entry.erase({*chunk, *chunk + 1});
    } else if (error.code() != ErrorCode::kDamaged) {
      throw;
    } else if (std::exchange(task.mismatched, true)) {
      entry.set_verdict(Verdict::kBad);
      throw;
    } else {
      // A first mismatch may be corruption in transit, so download the blob once more.
      entry.erase({0, entry.file()->chunk_count()});
    }
    task.next_attempt = Deadline::after(kYieldTime);
  }
}

}  // namespace aenv::lazy
