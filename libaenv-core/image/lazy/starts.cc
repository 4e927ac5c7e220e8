#include "image/lazy/starts.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/arch.h"
#include "storage/cache/fetcher_link.h"
#include "storage/layer/blob.h"

namespace aenv::lazy {
namespace {

using cache::ChunkRange;
using cache::kChunkBytes;

using arch::kPageBytes;
// This bounds a recording's memory. A start that reads more gains little from a trace.
constexpr size_t kMaxPages = 4 * kGiB / kPageBytes;
// How long a recording goes on with no readers, since a start may close one layer before it opens the next.
constexpr std::chrono::seconds kAbandonedAfter{1};
constexpr uint64_t kMaxIndexBytesAhead = 64 * kMiB;

uint64_t failures_of(const std::vector<std::shared_ptr<Blob>>& blobs) {
  uint64_t total = 0;
  for (const std::shared_ptr<Blob>& blob : blobs) total += blob ? blob->failures() : 0;
  return total;
}

}  // namespace

void fetch_index_ahead(Transfers& transfers, const std::shared_ptr<Blob>& blob) {
  const std::shared_ptr<const cache::Stub> stub = blob->stub();
  const uint64_t index_bytes =
      std::min(stub->blob_size_bytes - stub->index_offset_bytes, kMaxIndexBytesAhead);
  transfers.fetch_ahead(blob, {0, 1});
  transfers.fetch_ahead(blob, ChunkRange::covering(stub->blob_size_bytes - index_bytes, index_bytes));
}

bool replay(Transfers& transfers, const std::vector<std::shared_ptr<Blob>>& blobs, const Trace& trace,
            uint64_t limit_bytes) {
  const uint64_t failures_before = failures_of(blobs);
  std::map<uint32_t, layer::Blob> opened;
  std::set<std::pair<uint32_t, uint64_t>> listed;
  std::vector<std::pair<uint32_t, uint64_t>> in_order;
  for (const TracedRead& read : trace) {
    if (read.layer >= blobs.size() || !blobs[read.layer]) continue;
    if (!opened.contains(read.layer)) {
      opened[read.layer] = layer::Blob::open(std::make_shared<FetchingSource>(transfers, blobs[read.layer]));
    }
    const layer::Blob& blob = opened[read.layer];
    const uint64_t size_bytes = blob.contents->size_bytes();
    if (read.range.offset_bytes >= size_bytes) continue;
    const layer::ByteRange stored = blob.stored_range(
        {read.range.offset_bytes, std::min(read.range.length_bytes, size_bytes - read.range.offset_bytes)});
    const ChunkRange chunks = ChunkRange::covering(stored.offset_bytes, stored.length_bytes);
    for (uint64_t chunk = chunks.first; chunk < chunks.end && listed.size() * kChunkBytes < limit_bytes;
         ++chunk) {
      if (listed.emplace(read.layer, chunk).second) in_order.emplace_back(read.layer, chunk);
    }
  }

  // Queue each chunk together with its listed neighbours, so that they share a request.
  for (const auto& next : in_order) {
    if (listed.erase(next) == 0) continue;
    ChunkRange run{next.second, next.second + 1};
    while (run.first > 0 && listed.erase({next.first, run.first - 1}) > 0) --run.first;
    while (listed.erase({next.first, run.end}) > 0) ++run.end;
    transfers.fetch_ahead(blobs[next.first], run);
  }
  for (const std::shared_ptr<Blob>& blob : blobs) {
    if (blob) transfers.await_quiet(*blob);
  }
  return failures_of(blobs) == failures_before;
}

void Recorder::add_reader(const Digest& layer, int socket) {
  const std::scoped_lock lock(mutex_);
  readers_[socket] = {layer};
  update();
}

void Recorder::remove_reader(int socket) {
  const std::scoped_lock lock(mutex_);
  readers_.erase(socket);
  update();
}

void Recorder::note(const Digest& layer, layer::ByteRange range) {
  const std::scoped_lock lock(mutex_);
  for (Recording& recording : recordings_) {
    const auto index = recording.layers.find(layer);
    if (index == recording.layers.end() || range.length_bytes == 0) continue;
    const uint64_t last_page = (range.end_bytes() - 1) / kPageBytes;
    for (uint64_t page = range.offset_bytes / kPageBytes;
         page <= last_page && recording.pages_seen.size() < kMaxPages; ++page) {
      if (!recording.pages_seen.emplace(index->second, page).second) continue;
      Trace& trace = recording.trace;
      if (trace.empty() || trace.back().layer != index->second ||
          trace.back().range.end_bytes() != page * kPageBytes) {
        trace.push_back({index->second, {page * kPageBytes, 0}});
      }
      trace.back().range.length_bytes += kPageBytes;
    }
  }
}

void Recorder::begin(const store::RecordId& id, std::vector<std::shared_ptr<Blob>> blobs, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  if (std::any_of(recordings_.begin(), recordings_.end(), [&](const Recording& r) { return r.id == id; }))
    return;
  std::map<Digest, uint32_t> layers;
  for (uint32_t index = 0; index < blobs.size(); ++index) {
    if (blobs[index]) layers.emplace(blobs[index]->stub()->layer, index);
  }
  const uint64_t failures = failures_of(blobs);
  recordings_.push_back({id, std::move(blobs), std::move(layers), failures, deadline});
  update();
}

void Recorder::finish(const store::RecordId& id) {
  const std::scoped_lock lock(mutex_);
  finish_if([&](const Recording& recording) { return recording.id == id; });
}

void Recorder::finish_overdue() {
  const std::scoped_lock lock(mutex_);
  finish_if(
      [](const Recording& recording) { return recording.deadline.passed() || recording.abandoned.passed(); });
}

void Recorder::finish_all() {
  const std::scoped_lock lock(mutex_);
  finish_if([](const Recording&) { return true; });
}

size_t Recorder::recordings() const {
  const std::scoped_lock lock(mutex_);
  return recordings_.size();
}

void Recorder::finish_if(const std::function<bool(const Recording&)>& done) {
  const size_t finished = recordings_.remove_if([&](const Recording& recording) {
    if (!done(recording)) return false;
    // If a fetch failed, the trace is a poor guide for the next start, so it is not saved.
    if (recording.trace.empty() || failures_of(recording.blobs) != recording.failures_before) return true;
    try {
      save_trace(store_, recording.id, encode_trace(recording.trace));
    } catch (const Error& error) {
      log_.warn(fmt::format("saving the trace of {}: {}", recording.id.short_hex(), error.what()));
    }
    return true;
  });
  if (finished > 0) update();
}

void Recorder::update() {
  for (Recording& recording : recordings_) {
    const bool open = std::any_of(readers_.begin(), readers_.end(), [&](const auto& reader) {
      return recording.layers.contains(reader.second.layer);
    });
    if (open) {
      recording.abandoned = Deadline::never();
    } else if (!recording.trace.empty()) {
      recording.abandoned = std::min(recording.abandoned, Deadline::after(kAbandonedAfter));
    }
  }
  for (auto& item : readers_) {
    Reader& reader = item.second;
    const bool wanted = std::any_of(recordings_.begin(), recordings_.end(),
                                    [&](const Recording& r) { return r.layers.contains(reader.layer); });
    if (reader.reporting == wanted) continue;
    const cache::Reporting news = wanted ? cache::Reporting::kOn : cache::Reporting::kOff;
    if (::send(item.first, &news, 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1) reader.reporting = wanted;
  }
}

}  // namespace aenv::lazy
