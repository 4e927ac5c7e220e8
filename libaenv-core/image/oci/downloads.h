#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/disk_reserve.h"
#include "base/file.h"
#include "image/oci/stream.h"
#include "image/repo/repository.h"

namespace aenv::image {

// Fetches blobs in order, a few at a time, into nameless files that can be read while they grow. So the
// network never waits for conversion, and a blob that is listed twice is downloaded once. Local blobs are
// read in place.
class Downloads {
 public:
  Downloads(repo::Repository& repository, const std::vector<repo::Descriptor>& blobs, Path scratch_folder,
            DiskReserve reserve = {});
  ~Downloads() { stop_.request_stop(); }

  // Call it once for each time that the blob was listed, from any thread. The stream does not check the
  // digest, and must not outlive this object.
  StreamPtr open(const repo::Descriptor& blob);

 private:
  struct Download {
    Digest digest;
    uint64_t size_bytes = 0;
    size_t uses_left = 0;
    UniqueFd file;
    uint64_t arrived_bytes = 0;
    std::exception_ptr failure;
  };
  class Reader;

  Download* find(const repo::Descriptor& blob);
  void work();
  void fetch(Download& download);

  repo::Repository& repository_;
  const Path scratch_folder_;
  const DiskReserve reserve_;
  // Guards started_, and each download's uses_left, arrived_bytes and failure. So no two workers take the
  // same blob, and no reader reads bytes that have not been written yet.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Download> downloads_;
  size_t started_ = 0;
  std::stop_source stop_;
  std::vector<std::jthread> workers_;
};

}  // namespace aenv::image
