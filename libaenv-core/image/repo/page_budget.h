#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/error.h"

namespace aenv::repo {

// Limits a paginated listing, so that a server cannot keep it going for ever.
class PageBudget {
 public:
  static constexpr uint64_t kMaxBytes = kGiB;
  // Servers may send pages with nothing new. Beyond this many pages, each must bring ten entries on average.
  static constexpr uint64_t kFreePages = 1000;

  PageBudget(std::string host, uint64_t max_entries) : host_(std::move(host)), max_entries_(max_entries) {}

  // Counts one more page. `entries` is the total number of entries so far. Throws kDamaged if a limit is
  // exceeded.
  void add_page(uint64_t size_bytes, uint64_t entries) {
    size_bytes_ += size_bytes;
    if (entries > max_entries_ || size_bytes_ > kMaxBytes)
      fail(ErrorCode::kDamaged, "{} lists more than the limit of {} entries or 1 GiB", host_, max_entries_);
    if (++pages_ > kFreePages + entries / 10)
      fail(ErrorCode::kDamaged, "{} has sent {} pages for {} entries, and the listing does not end", host_,
           pages_, entries);
  }

 private:
  std::string host_;
  uint64_t max_entries_;
  uint64_t pages_ = 0;
  uint64_t size_bytes_ = 0;
};

}  // namespace aenv::repo
