#pragma once

#include <mutex>
#include <unordered_map>

#include "guest/archive/sync_plan.h"
#include "vm/ops/copy.h"

// Sending only what differs between two trees. Each side lists its tree, the host compares the listings and
// makes a plan, and the content of the plan's files goes through a pipe from one side to the other.
namespace aenv::vm {

struct SyncOptions {
  bool removes_extra_files = false;
  guest::Exclusions exclusions;  // what these match is neither copied nor removed
  std::string user;              // owns the copies in a VM; if empty, the VM's default user does
  DiskReserve reserve;           // what copies on the host leave free
  guest::TrustedTimes trusted_times = guest::TrustedTimes::kAll;
};

// Gives `destination` the contents of the folder `source`. If `source` is a file, it is copied as
// `destination`, or into it if that is a folder or ends with a slash. A file that changes while it is read is
// left out, and is thrown as kRetry once the other files are in place.
void sync_tree(const Place& source, const Place& destination, const SyncOptions& options, Progress& progress);

// Syncs now, and again whenever the source changes. It ends only by throwing.
[[noreturn]] void keep_in_sync(const Place& source, const Place& destination, const SyncOptions& options,
                               Progress& progress);

// Returns `patterns`, and one more for each path of `left_out` that lies within the host's folder `top`.
guest::Exclusions exclusions_for(const Path& top, std::vector<std::string> patterns,
                                 const std::vector<Path>& left_out);

// A file or tree of the host as it was at one instant, for any number of guests. It is listed at once. Each
// file is read when the first guest needs it, and is kept in a temporary file for the others. Thread-safe.
class HostTree {
 public:
  HostTree(Path top, guest::Exclusions exclusions);

  [[nodiscard]] const Path& top() const { return top_; }
  [[nodiscard]] const guest::Exclusions& exclusions() const { return exclusions_; }
  [[nodiscard]] bool is_folder() const { return is_folder_; }
  [[nodiscard]] const std::string& packed_listing() const { return packed_listing_; }

  // As sync_tree, except that a file which has changed since the listing fails the whole copy.
  void send(const Place& destination, const std::string& user, guest::TrustedTimes trusted_times,
            Progress& progress);

 private:
  struct Range {
    uint64_t offset_bytes;
    uint64_t size_bytes;
  };

  const guest::Listing& listing();
  std::vector<Range> keep_contents(const guest::SyncPlan& plan);

  const Path top_;
  const guest::Exclusions exclusions_;
  const std::string packed_listing_;
  const bool is_folder_;

  // Keeps two guests from unpacking the listing, or reading a file, twice. It guards the members below.
  std::mutex mutex_;
  guest::Listing listing_;
  UniqueFd contents_;
  uint64_t contents_bytes_ = 0;
  std::unordered_map<std::string, Range> kept_;  // where each file is in `contents_`, by its path
};

}  // namespace aenv::vm
