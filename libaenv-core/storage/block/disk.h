#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "base/progress.h"
#include "storage/block/export.h"
#include "storage/block/growth_limit.h"
#include "storage/block/upper_folder.h"
#include "storage/block/workers.h"
#include "storage/cache/outage.h"
#include "storage/layer/byte_range.h"

namespace aenv::block {

// What an export serves, whatever its transport: sealed layers, and perhaps an upper. A Disk is thread-safe,
// and accepts byte ranges of any alignment. Its errors carry the errno with which to answer the failed
// request.
class Disk : public std::enable_shared_from_this<Disk> {
 public:
  // Where part of a read comes from: a local file if `fd` is not -1, else `source`.
  struct Segment {
    int fd;
    const layer::ByteSource* source;
    uint64_t offset_bytes;
    MutableBytes into;
    const std::string* name;
  };
  // While a Pin exists, the files of the segments that `locate` listed stay open.
  using Pin = std::shared_ptr<const void>;

  struct Counters {
    std::atomic<uint64_t> reads, read_bytes, writes, written_bytes, discards, flushes, errors,
        zero_copy_reads;
  };

  // `log` receives the errors of failed requests, and must outlive every job of the disk.
  Disk(std::shared_ptr<const layer::Stack> layers, Progress& log);
  Disk(std::unique_ptr<UpperFolder> folder, UpperFolder::Contents contents, Progress& log,
       DiskReserve reserve = {});

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] bool writable() const { return writable_; }
  void check_writable() const;

  // Plans a read without doing any I/O. It fills in the parts of `buffer` that read as zeros, and lists in
  // `segments` where the other parts come from.
  Pin locate(uint64_t offset_bytes, MutableBytes buffer, std::vector<Segment>& segments) const;
  void read(uint64_t offset_bytes, MutableBytes buffer) const;
  void write(uint64_t offset_bytes, ByteView data);
  void zero(uint64_t offset_bytes, uint64_t length_bytes);
  // Returns only when all that was written before the call is durable, even if a restack is under way.
  void flush();

  // These three implement the Client methods of the same names, which client.h describes.
  void begin_trim();
  [[nodiscard]] bool needs_trim(const std::vector<layer::ByteRange>& unused);
  void trim(const std::vector<layer::ByteRange>& unused);

  // Implements Client::restack. `on_cut` is called as soon as writes may continue, and its argument says
  // whether there will be a new layer.
  bool restack(const Path& destination, const std::function<void(bool)>& on_cut);
  void rebase(const std::vector<Path>& paths, StackCache& stacks);
  void resize(uint64_t size_bytes);
  // Waits for changes in progress, and releases the upper's folder. Later requests fail.
  void close();

  // Evicts from the host's page cache the parts of the sealed layers' files that hold this range of the disk.
  void drop_cached(uint64_t offset_bytes, uint64_t length_bytes) const;

  // Fills in the size, the layer count, the upper's size and the counters of `info`.
  void describe(ExportInfo& info) const;
  [[nodiscard]] std::vector<Path> layer_paths() const;

  // Runs `work`, and returns 0 if it succeeds or an errno if it throws. This is the one place where a
  // request's failure is counted and logged.
  template <typename Work>
  int attempt(Work&& work) noexcept {
    try {
      work();
      return 0;
    } catch (const std::exception& error) {
      return note_failure(error);
    }
  }
  void count_read(uint64_t length_bytes);
  void count_zero_copy_read(uint64_t length_bytes);

  // Each disk has its own worker threads, so that a stalled disk delays no other.
  Workers& workers() { return workers_; }
  // Controls whether reads of remote layers wait out an outage of their source.
  cache::OutageRetrier& outage_retrier() { return outage_retrier_; }

 private:
  struct View {
    std::shared_ptr<const layer::Stack> sealed;
    std::shared_ptr<layer::Upper> frozen;  // the previous upper, between being cut and being sealed
    std::shared_ptr<layer::Upper> upper;
  };

  [[nodiscard]] std::shared_ptr<const View> view() const;
  void set_view(View view);
  // Holds `write_mutex_`, and the view to which a write or a discard applies.
  struct Change {
    std::unique_lock<std::mutex> lock;
    std::shared_ptr<const View> view;
  };
  [[nodiscard]] Change begin_change();
  void flush_below(const View& now);
  void take_space(const layer::Upper& upper, uint64_t growth_bytes);
  void write_sectors(layer::Upper& upper, uint64_t offset_bytes, ByteView sectors);
  void patch(layer::Upper& upper, uint64_t unit_bytes, uint64_t offset_bytes, ByteView data);
  void zero_range(layer::Upper& upper, layer::ByteRange range);
  [[nodiscard]] std::vector<layer::ByteRange> trimmable(const View& now, layer::ByteRange unused) const;
  bool cut(const Path& destination);
  void seal_frozen();
  [[nodiscard]] bool is_caused_by_removal(const Error& error) const;
  int note_failure(const std::exception& error) noexcept;

  const bool writable_;
  std::atomic<uint64_t> size_bytes_;
  Progress& log_;
  Counters counters_;
  Workers workers_{16};
  mutable cache::OutageRetrier outage_retrier_;

  // These four locks are taken in this order.

  // Keeps a restack, a rebase, a resize and `close` from overlapping, since each starts from the current view
  // and could undo another's change.
  std::mutex restack_mutex_;
  // Keeps `close`, which takes it exclusively, from destroying `folder_` while a flush is using it.
  mutable std::shared_mutex folder_mutex_;
  // Keeps a write from reaching an upper that a restack has just cut, and keeps two writes to parts of one
  // sector from undoing each other.
  std::mutex write_mutex_;
  // Keeps a read from copying `view_` while it is being replaced.
  mutable std::mutex view_mutex_;

  // `write_mutex_` guards these two fields.
  GrowthLimit growth_;
  std::optional<layer::ExtentMap> written_since_trim_began_;

  // The errno and time of the last logged failure are kept to rate-limit the log, because a guest can repeat
  // a failing request as fast as it likes. The mutex keeps requests that fail on different threads from
  // updating the two fields at once.
  std::mutex logged_mutex_;
  int logged_error_ = 0;
  Clock::time_point logged_at_;

  std::unique_ptr<UpperFolder> folder_;
  std::shared_ptr<const View> view_;  // null once the disk is closed
};

}  // namespace aenv::block
