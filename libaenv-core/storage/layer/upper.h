#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "storage/layer/free_list.h"
#include "storage/layer/index_log.h"
#include "storage/layer/layer.h"

namespace aenv::layer {

// The writable top of a stack: a data file and an index log. Any thread may call.
//
// The first write to a sector appends its data and then an entry, so it survives the death of this process as
// soon as it returns. Later writes go to the same place, and what is zeroed goes back to the host and is used
// again, so the file stays about as large as the data that it holds. After a power cut each sector reads as
// at the last flush or as some later write left it.
//
// Zeroed space can be used again only after a flush, and the log only grows. Both files stay bounded,
// whatever is written, as long as the owner calls `compact` whenever `needs_compaction` says so.
class Upper {
 public:
  // Syncs nothing. `identity` gives the size and the UUIDs.
  static std::shared_ptr<Upper> create(const Path& data, const Path& index, Header identity);
  // Takes up an upper where a crash or a power cut left it. Its data file must not have become a layer.
  static std::shared_ptr<Upper> recover(const Path& data, IndexLog log);

  // A failure, such as ENOSPC, leaves the upper usable, and each sector of the range old or new.
  void write(Sector offset, ByteView whole_sectors);
  // Returns how many bytes of data that dropped.
  uint64_t zero(Sector offset, Sector length);
  // Makes durable all that returned before the call, but not the files' names. Writes go on meanwhile. Once a
  // sync has failed every later flush fails, since the kernel may have dropped the data.
  void flush();
  void resize(uint64_t size_bytes);

  // Whether too much space is waiting for a flush, or too much of the log is out of date.
  [[nodiscard]] bool needs_compaction() const;
  // Flushes, and replaces a long log with one of the entries that still show. As with a flush, the layers
  // below must be durable first. Nothing may be written meanwhile.
  void compact();

  // Sets aside the room that `seal` needs, where the filesystem can.
  void reserve_seal();
  // Turns the data file into a sealed layer in place, without a sync. Nothing may be written from the first
  // call on; after a failure it may be called again.
  Layer seal();

  // As ExtentMap::for_each. `visit` must not call back.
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
  void give_back(Space space);

  const UniqueFd data_;
  const std::string name_;
  const Uuid uuid_;

  std::mutex flush_mutex_;  // taken before `write_mutex_`
  bool sync_failed_ = false;
  bool ever_flushed_ = false;

  mutable std::mutex write_mutex_;
  IndexLog log_;
  Sector data_end_ = kFirstDataSector;
  bool data_dirty_ = true;
  std::vector<Space> freed_;  // an entry on the disk may still point here
  uint64_t freed_bytes_ = 0;  // of those, and of those that a flush in progress has taken
  FreeList reusable_;         // no entry on the disk points here

  std::atomic<uint64_t> live_bytes_ = 0;  // data that the index points to

  mutable std::shared_mutex extents_mutex_;  // a change needs `write_mutex_` too
  ExtentMap extents_;
};

}  // namespace aenv::layer
