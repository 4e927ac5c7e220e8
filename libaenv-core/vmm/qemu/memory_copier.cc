#include "vmm/qemu/memory_copier.h"

#include "base/error.h"
#include "base/timeline.h"

namespace aenv::vmm {
namespace {

// A batch is small enough to stay in the processor's cache between the read and the write.
constexpr uint64_t kBatchBytes = 512 * kKiB;
// Less than this is copied in well under a millisecond.
constexpr uint64_t kSmallEnoughBytes = kMiB;
// Copying begins while the guest still writes out its files only if this much has changed. Pages that change
// again are then copied twice, which would add too large a share to a smaller layer.
constexpr uint64_t kWorthStartingEarlyBytes = 6 * kMiB;
// If more than this is left to copy while the guest is stopped, it is written straight to the layer.
// Buffering it could take as much memory as a second copy of the guest.
constexpr uint64_t kMaxHeldBytes = 64 * kMiB;

void write_runs(std::span<const PageRun> runs, ByteView bytes, layer::LayerWriter& layer) {
  for (const PageRun& run : runs) {
    layer.write_sparse(run.offset_bytes, bytes.first(run.length_bytes));
    bytes = bytes.subspan(run.length_bytes);
  }
}

// Like write_runs, without the pages that `previous` has already.
void write_differing(std::span<const PageRun> runs, ByteView bytes, const layer::Stack& previous,
                     layer::LayerWriter& layer) {
  std::vector<std::byte> old_bytes;
  for (const PageRun& run : runs) {
    if (old_bytes.size() < run.length_bytes) old_bytes.resize(run.length_bytes);
    previous.read_padded(run.offset_bytes, std::span(old_bytes).first(run.length_bytes));
    PageSet differing;
    for (uint64_t at = 0; at < run.length_bytes; at += kPageBytes) {
      if (std::memcmp(&bytes[at], &old_bytes[at], kPageBytes) != 0) append(differing, {at, kPageBytes});
    }
    for (const PageRun& part : differing)
      layer.write_sparse(run.offset_bytes + part.offset_bytes,
                         bytes.subspan(part.offset_bytes, part.length_bytes));
    bytes = bytes.subspan(run.length_bytes);
  }
}

// Reads the pages a batch at a time, and calls `use(runs, bytes)` on each.
template <typename Use>
void read_in_batches(const ProcessMemory& memory, const PageSet& pages, Use&& use) {
  const Mapping buffer = Mapping::anonymous(kBatchBytes);
  std::vector<PageRun> batch;
  uint64_t filled = 0;
  const auto flush = [&] {
    memory.read(batch, buffer.bytes());
    use(batch, buffer.bytes());
    batch.clear();
    filled = 0;
  };
  for (PageRun run : pages) {
    while (run.length_bytes > 0) {
      const uint64_t length = std::min(run.length_bytes, kBatchBytes - filled);
      batch.push_back({run.offset_bytes, length});
      run = {run.offset_bytes + length, run.length_bytes - length};
      if ((filled += length) == kBatchBytes) flush();
    }
  }
  flush();
}

}  // namespace

PageSet MemoryCopier::take_written() {
  PageSet written;
  try {
    memory_.take_written(written);
  } catch (const Error&) {
    unconfirmed_ = united(unconfirmed_, written);
    throw;
  }
  unconfirmed_ = united(unconfirmed_, written);
  return written;
}

void MemoryCopier::copy_ahead(const MemoryTarget& target) {
  held_pages_.clear();
  if (!tracking() || !options_.may_copy_ahead) return target.await_guest();
  take_written();
  const bool starts_early = size_bytes(unconfirmed_) >= kWorthStartingEarlyBytes;
  if (starts_early) copy_first(unconfirmed_, target);
  target.await_guest();
  PageSet pages = take_written();
  if (!starts_early) pages = unconfirmed_;
  // Each round copies what changed during the previous round. Once that amount no longer halves, more rounds
  // would only grow the layer.
  uint64_t before = UINT64_MAX;
  for (bool first = !starts_early;; pages = take_written()) {
    std::exchange(first, false) ? copy_first(pages, target) : copy(pages, target.layer);
    const uint64_t size = size_bytes(pages);
    if (size <= kSmallEnoughBytes || size > std::exchange(before, size) / 2) break;
  }
}

void MemoryCopier::save(const MemoryTarget& target) {
  if (!tracking()) return copy_differing(memory_.private_pages(), target);
  PageSet pages = take_written();
  step_done("paused: finding the last changed pages");
  if (!options_.may_copy_ahead) pages = unconfirmed_;
  const uint64_t size = size_bytes(pages);
  if (size > kMaxHeldBytes) return copy(pages, target.layer);
  held_bytes_ = Mapping::anonymous(size);
  memory_.read(pages, held_bytes_.bytes());
  held_pages_ = std::move(pages);
}

void MemoryCopier::collect(const MemoryTarget& target) {
  const Mapping bytes = std::move(held_bytes_);
  const PageSet pages = std::exchange(held_pages_, {});
  if (options_.counts_reads_as_writes && !options_.may_copy_ahead && !pages.empty()) {
    write_differing(pages, bytes.bytes(), target.open_previous(), target.layer);
  } else {
    write_runs(pages, bytes.bytes(), target.layer);
  }
}

void MemoryCopier::copy(const PageSet& pages, layer::LayerWriter& layer) const {
  read_in_batches(memory_, pages,
                  [&](std::span<const PageRun> runs, ByteView bytes) { write_runs(runs, bytes, layer); });
}

// Use this only for pages that the layer does not have yet. It may skip a page that equals the last snapshot,
// and an earlier copy of that page in the layer would then wrongly stay in force.
void MemoryCopier::copy_first(const PageSet& pages, const MemoryTarget& target) const {
  options_.counts_reads_as_writes ? copy_differing(pages, target) : copy(pages, target.layer);
}

void MemoryCopier::copy_differing(const PageSet& pages, const MemoryTarget& target) const {
  const layer::Stack previous = target.open_previous();
  read_in_batches(memory_, pages, [&](std::span<const PageRun> runs, ByteView bytes) {
    write_differing(runs, bytes, previous, target.layer);
  });
}

}  // namespace aenv::vmm
