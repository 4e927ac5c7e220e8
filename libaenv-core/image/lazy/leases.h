#pragma once

#include <map>
#include <mutex>
#include <set>

#include "base/progress.h"
#include "base/wall_time.h"
#include "image/lazy/sources.h"

namespace aenv::lazy {

// This state directory's leases in buckets and folders, which keep a prune from removing blobs. A lease that
// cannot be written is logged, and tried again by the next `replace`. Thread-safe.
class Leases {
 public:
  Leases(store::Store store, Repositories& repositories, Progress& log);

  // Adds the blobs of these stubs to the leases. A repository that has just failed is skipped.
  void add(const std::vector<cache::Stub>& stubs);
  // Leases exactly the blobs that `find` gives, and renews the leases that are due for renewal.
  void replace(const std::function<std::vector<cache::Stub>()>& find);

 private:
  using Blobs = std::map<cache::BlobSource, std::set<Digest>>;
  struct Written {
    std::set<Digest> blobs;
    WallTime time;
  };

  static Blobs by_source(const std::vector<cache::Stub>& stubs);
  void load();
  void save() const;
  void write(const cache::BlobSource& source, const std::set<Digest>& blobs);

  const store::Store store_;
  Repositories& repositories_;
  Progress& log_;

  // Keeps `add`, on a client's thread, and `replace` from overwriting each other's lease. It guards the
  // fields below.
  std::mutex mutex_;
  std::string id_;  // empty until loaded
  uint64_t additions_ = 0;
  std::map<cache::BlobSource, Written> written_;
  std::map<cache::BlobSource, Clock::time_point> skipped_until_;
};

}  // namespace aenv::lazy
