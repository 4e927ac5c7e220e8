#pragma once

// The writing side of the block cache, which only the fetcher has. Readers in other processes open the same
// files (storage/cache/chunk_file.h) without locks, and treat any chunk that fails its checksum as absent. So
// a chunk may be evicted at any moment, and nothing is synced.
//
// Each blob has one file, which is in one of these states:
//   closed   No Entry exists for it. Closed files are evicted first: whole, and least recently used first.
//   open     An Entry exists. The largest open file is evicted next, a part at a time.
//   minimal  It is open, and only its first chunk and its index are left. These are kept, so that a block
//            daemon that restarts can open its layers even if their source is down.
//   spared   MayEvict refused, because the file may be a layer's last copy. It is skipped for a minute.
//   bad      The blob did not match its digest. The file holds only that verdict, and takes no more chunks.
//
// One eviction runs at a time, on a thread of its own, because MayEvict may have to wait for a source. A
// `put` waits for it only briefly, and then does not cache its chunk.
//
// This assumes that no other process writes to the files, although gc or a user may delete them.

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "base/disk_reserve.h"
#include "storage/cache/chunk_file.h"
#include "storage/cache/stub.h"

namespace aenv::lazy {

// Keeps the disk space of the cache's files within a limit. Thread-safe.
class BlockCache {
 public:
  // Called on the evicting thread before any of the named file is evicted. It must not throw.
  using MayEvict = std::function<bool(const std::string&)>;

  // One open blob's file. At most one Entry may exist for a name.
  class Entry {
   public:
    Entry(BlockCache& cache, const cache::Stub& stub);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    [[nodiscard]] std::shared_ptr<const cache::ChunkFile> file();
    // Stores a chunk. Returns false if the cache has no room for it, or if it would use the disk's reserved
    // space.
    bool put(uint64_t chunk, ByteView data, cache::Trust trust);
    void erase(cache::ChunkRange chunks);
    // Stores the result of checking the whole blob. A bad verdict also empties the file, and later puts fail.
    void set_verdict(cache::Verdict verdict);

   private:
    friend class BlockCache;
    void open(int flags);
    void evict_part();

    BlockCache& cache_;
    const std::string name_;
    const uint64_t blob_size_bytes_;
    const uint64_t index_chunk_;
    std::shared_ptr<const cache::ChunkFile> file_;
    uint64_t next_to_evict_ = 0;  // the chunk at which the next eviction begins
    bool is_minimal_ = false;     // nothing is left that may be evicted
  };

  BlockCache(Path folder, uint64_t limit_bytes, MayEvict may_evict, DiskReserve reserve = {});

  [[nodiscard]] uint64_t limit_bytes() const { return limit_bytes_; }
  // The disk space that the files of open blobs take.
  [[nodiscard]] uint64_t open_bytes();
  // How much the disk has free above its reserve.
  [[nodiscard]] uint64_t disk_room_bytes() const;
  // Evicts until the cache takes at most `size_bytes`, or nothing evictable is left. Returns false if the
  // cache is still larger and MayEvict refused a file.
  bool trim(uint64_t size_bytes);

 private:
  struct Item {
    uint64_t disk_bytes = 0;
    std::chrono::system_clock::time_point last_used;
    Entry* entry = nullptr;
    Deadline spared_until = Deadline::after({});
  };
  using Items = std::map<std::string, Item>;

  bool make_room(std::unique_lock<std::mutex>& lock, uint64_t size_bytes, bool may_wait);
  Items::iterator choose_victim();
  void ask_and_evict(const std::string& name);
  void measure(const std::string& name, int fd);
  void remove(Items::iterator item);

  const Path folder_;
  const uint64_t limit_bytes_;
  const MayEvict may_evict_;
  const DiskReserve reserve_;

  // Keeps an eviction from removing a file while a chunk is being put in it or it is being opened, and keeps
  // the sizes consistent. It guards the fields below, and those of every Entry.
  std::mutex mutex_;
  std::condition_variable answered_;
  std::optional<Clock::time_point> asked_at_;  // when the current eviction began; empty if none is running
  Items items_;
  uint64_t disk_bytes_ = 0;
  std::jthread evictor_;
};

}  // namespace aenv::lazy
