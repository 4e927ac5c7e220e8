#pragma once

// The upper is the writable top of a stack. It has two files: a data file, and an index log (index_log.h)
// that maps sectors of the disk to places in the data file.
//
// An upper is writable from `create` or `recover` until the first call of `seal`, which turns the data file
// into a layer. After a failed sync it can still be read, written and sealed, but every flush fails.
//
// Each part of the data file is in one of three states:
//   live      The index points to it. A write to the same sectors overwrites it in place.
//   freed     Its sectors were zeroed and its hole was punched, but the durable log may still point to it.
//   reusable  No entry on the disk points to it, so new data may go there. Freed space is reusable after
//             a flush.
//
// The first write to a sector stores its data and then appends an entry, so it survives the death of this
// process as soon as it returns. After a power cut, each sector reads as at the last flush, or as some later
// write left it.
//
// This assumes that the host writes each sector atomically, and that only one process has the files open for
// writing. The owner makes the files' names and the layers below durable, and calls `compact` whenever
// `needs_compaction` says so. Both files then stay bounded whatever is written, and the data file stays about
// as large as the data that it holds.

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "storage/layer/free_list.h"
#include "storage/layer/index_log.h"
#include "storage/layer/layer.h"

namespace aenv::layer {

// This class is thread-safe.
class Upper {
 public:
  // Creates both files, and syncs nothing. `identity` gives the size and the UUIDs.
  static std::shared_ptr<Upper> create(const Path& data, const Path& index, Header identity);
  // Reopens an upper as a crash or a power cut left it. Its data file must not have become a layer.
  static std::shared_ptr<Upper> recover(const Path& data, IndexLog log);

  // After a failure, such as ENOSPC, the upper is still usable, and each sector of the range holds either its
  // old or its new data.
  void write(Sector offset, ByteView whole_sectors);
  // Makes a range read as zeros. Returns how many bytes of the upper's data this freed.
  uint64_t zero(Sector offset, Sector length);
  // Makes durable every change that returned before the call, but not the files' names. Writes go on
  // meanwhile. Once a sync has failed every later flush fails, since the kernel may have dropped the data.
  void flush();
  void resize(uint64_t size_bytes);

  // Whether too much freed space needs a flush to become reusable, or too much of the log is out of date.
  [[nodiscard]] bool needs_compaction() const;
  // Flushes, and replaces a long log with one that has only the current extents. As with a flush, the layers
  // below must be durable first. Nothing may be written meanwhile.
  void compact();

  // Sets aside the room that `seal` needs, where the filesystem can.
  void reserve_seal();
  // Turns the data file into a sealed layer in place, without a sync. Nothing may be written from the first
  // call on; after a failure it may be called again.
  Layer seal();

  // As ExtentMap::for_each. `visit` runs under a lock, so it must not call this upper's methods.
  template <typename Visit>
  void for_each(Sector from, Sector to, Visit&& visit) const {
    const std::shared_lock lock(extents_mutex_);
    extents_.for_each(from, to, visit);
  }
  [[nodiscard]] size_t extent_count() const;
  [[nodiscard]] bool empty() const { return extent_count() == 0; }
  [[nodiscard]] uint64_t data_bytes() const { return live_bytes_; }
  [[nodiscard]] int data_fd() const { return data_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Uuid uuid() const { return uuid_; }

 private:
  Upper(UniqueFd data, std::string name, IndexLog log);
  void write_header();
  void write_new(Sector offset, ByteView bytes);
  [[nodiscard]] std::optional<Space> find_reusable(Sector offset, Sector length) const;
  [[nodiscard]] uint64_t max_idle_bytes() const;
  [[nodiscard]] bool log_is_long() const;
  void record(const Extent& extent);
  void free_space(Space space);

  const UniqueFd data_;
  const std::string name_;
  const Uuid uuid_;

  // Keeps a flush from returning while an earlier one is still syncing the same data, and keeps `compact` and
  // `seal` from replacing what a flush is syncing. It guards the next two fields, and is taken before
  // `write_mutex_`.
  std::mutex flush_mutex_;
  bool sync_failed_ = false;
  bool ever_flushed_ = false;

  // Keeps two writes from taking the same space or appending to the log at once. It guards the fields down to
  // `reusable_`.
  mutable std::mutex write_mutex_;
  IndexLog log_;
  Sector data_end_ = kFirstDataSector;
  bool data_dirty_ = true;
  std::vector<Space> freed_;  // an entry on the disk may still point here
  uint64_t freed_bytes_ = 0;  // in `freed_`, plus what a flush in progress has taken from it
  FreeList reusable_;         // no entry on the disk points here

  std::atomic<uint64_t> live_bytes_ = 0;  // data that the index points to

  // Keeps reads from walking `extents_` while it changes. A change needs `write_mutex_` too, so a thread that
  // holds `write_mutex_` may read `extents_` without this lock.
  mutable std::shared_mutex extents_mutex_;
  ExtentMap extents_;
};

}  // namespace aenv::layer
