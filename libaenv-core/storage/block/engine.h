#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "storage/block/disk.h"

struct io_uring;

namespace aenv::block {

// Whether this process may use io_uring. AENV_IO_URING=0 in the daemon's environment turns io_uring off.
bool io_uring_usable();

// Keeps many requests in flight for one serving thread, and only that thread may call it. Data in the page
// cache is read immediately, other local reads go to io_uring, and everything else that may block goes to the
// disk's workers.
class Engine {
 public:
  // A completion callback, which gets 0 or an errno. It is called from `finish_ready`, owns the request's
  // buffer, and must not throw.
  using Done = std::function<void(int)>;

  Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Does the whole read if that is possible without blocking. Otherwise it returns false, and the caller uses
  // `read` to get the data or the error.
  bool read_cached(Disk& disk, uint64_t offset_bytes, MutableBytes buffer) {
    return read_cached(disk, offset_bytes, buffer, nullptr) != nullptr;
  }
  // Like the overload above, for a caller that can send data straight from files. Long runs of sealed layers
  // are not copied into `buffer`, but listed in `lent` in ascending order. The result is null if the read
  // would have to block.
  Disk::Pin read_cached(Disk& disk, uint64_t offset_bytes, MutableBytes buffer,
                        std::vector<Disk::Segment>* lent);
  void read(const std::shared_ptr<Disk>& disk, uint64_t offset_bytes, MutableBytes buffer, Done done);
  void offload(const std::shared_ptr<Disk>& disk, std::function<void(Disk&)> work, Done done);

  [[nodiscard]] size_t in_flight() const { return in_flight_; }
  // A descriptor that becomes readable when `finish_ready` has something to do.
  [[nodiscard]] int fd() const { return wakeup_.get(); }
  void finish_ready();
  void finish_all();

 private:
  struct RingRead;
  struct Finished {
    Done done;
    int error;
  };

  bool start_ring();
  void offload_read(const std::shared_ptr<Disk>& disk, uint64_t offset_bytes, MutableBytes buffer, Done done);
  void finish_ring_reads();

  UniqueFd wakeup_;
  std::unique_ptr<io_uring> ring_;  // created by the first read that misses the page cache
  bool ring_refused_ = false;
  size_t ring_segments_ = 0;
  size_t in_flight_ = 0;
  std::vector<Disk::Segment> segments_;

  // Keeps workers from appending to `finished_` while the serving thread empties it.
  std::mutex finished_mutex_;
  std::vector<Finished> finished_;
};

}  // namespace aenv::block
