#pragma once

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

// The writing side of the block cache. It keeps the space that its files take on the disk within a limit, by
// evicting whole blobs that nobody has open, least recently used first, and then parts of the largest open
// one. Thread-safe.
class BlockCache {
 public:
  // Asked, on a thread of its own, before anything of the named file is evicted. It must not throw.
  using MayEvict = std::function<bool(const std::string&)>;

  // One blob's file. At most one of these exists for a name. The first chunk and the index are not evicted
  // while it does, so that a daemon that restarts can open its layers even if their source is down.
  class Entry {
   public:
    Entry(BlockCache& cache, const cache::Stub& stub);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    [[nodiscard]] std::shared_ptr<const cache::ChunkFile> file();
    // False if there is no room for it, in the cache or above the disk's reserve.
    bool put(uint64_t chunk, ByteView data, cache::Trust trust);
    void erase(cache::ChunkRange chunks);
    // A bad verdict also empties the file, and nothing is put there again.
    void evaluator(cache::Verdict verdict);

   private:
    friend class BlockCache;
    void open(int flags);
    void evict_part();

    BlockCache& cache_;
    const std::string name_;
    const uint64_t blob_size_bytes_;
    const uint64_t index_chunk_;
    std::shared_ptr<const cache::ChunkFile> file_;
    uint64_t hand_ = 0;  // the chunk at which the next eviction begins
    bool bare_ = false;  // nothing is left that may be evicted
  };

  BlockCache(Path folder, uint64_t limit_bytes, MayEvict may_evict, DiskReserve reserve = {});

  [[nodiscard]] uint64_t limit_bytes() const { return limit_bytes_; }
  // What the files of open blobs take.
  [[nodiscard]] uint64_t open_bytes();
  // How much the disk has free above its reserve.
  [[nodiscard]] uint64_t disk_room_bytes() const;
  // False if that takes an eviction that was refused.
  bool trim(uint64_t size_bytes);

 private:
  struct Item {
    uint64_t disk_bytes = 0;
    std::chrono::system_clock::time_point last_used;
    Entry* entry = nullptr;
    Deadline spared_until = Deadline::after({});
  };
  using Items = std::map<std::string, Item>;

  bool make_room(std::unique_lock<std::mutex>& lock, uint64_t size_bytes, bool patiently);
  Items::iterator choose_victim();
  void ask_and_evict(const std::string& name);
  void measure(const std::string& name, int fd);
  void remove(Items::iterator item);

  const Path folder_;
  const uint64_t limit_bytes_;
  const MayEvict may_evict_;
  const DiskReserve reserve_;

  std::mutex mutex_;  // also for the entries
  std::condition_variable answered_;
  std::optional<Clock::time_point> asked_at_;  // while the evictor is at work
  Items items_;
  uint64_t disk_bytes_ = 0;
  std::jthread evictor_;
};

}  // namespace aenv::lazy
