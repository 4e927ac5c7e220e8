#pragma once

// Reads of remote layers that wait out an outage of their source, however long it lasts. A guest does not
// survive a failed read of its memory, and a filesystem may not survive a failed read of its disk.

#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/lock.h"
#include "base/wall_time.h"

namespace aenv::cache {

// Makes the reads of one export retry until they succeed. While any read is waiting, a locked file in the
// state directory names the layer and the reason. Thread-safe.
class OutageRetrier {
 public:
  // While a Scope exists, the calling thread's reads of remote layers belong to `reads`, and are retried as
  // it specifies.
  class Scope {
   public:
    explicit Scope(OutageRetrier& reads);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  // Call one of these two methods before the first read. Otherwise reads do not wait out an outage, but fail
  // after the setting fetch-timeout.
  void wait_for_disk(const Path& upper_folder);
  void wait_for_memory();
  // Makes the waiting reads fail, and keeps later reads from waiting.
  void give_up() { stop_.request_stop(); }

  // The OutageRetrier of the calling thread's Scope. It is null outside a Scope, or if neither
  // `wait_for_disk` nor `wait_for_memory` was called.
  static OutageRetrier* current();
  // Whether any read of this process is waiting.
  static bool any_waiting();

  // Calls `read` until it succeeds. For a disk, kDamaged is thrown at once, since a bad sector is not an
  // outage.
  void retry_until_read(const Path& state_directory, const Digest& layer, const std::function<void()>& read);
  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  enum class Content { kNone, kDisk, kMemory };

  void write_note(const Path& state_directory, const Digest& layer, std::string_view reason);
  void end_wait();

  Content content_ = Content::kNone;
  Path upper_folder_;
  std::stop_source stop_;

  // Keeps reads that start or stop waiting at the same time from creating the note (the locked file that
  // reports the wait) twice, or removing it early.
  std::mutex mutex_;
  size_t waiting_reads_ = 0;
  Path note_path_;
  // Keeps list_outages from taking the note for one that a dead process left, and removing it.
  std::optional<FileLock> note_lock_;
};

// After this long without a byte from its source, a read in an OutageRetrier::Scope counts as waiting.
constexpr std::chrono::seconds kOutageAfter{3};

// An export whose reads are waiting now.
struct Outage {
  Digest layer;
  Path upper_folder;  // empty for memory, which clones share
  std::string reason;
  WallTime failed_at;  // when the latest attempt failed, after waiting up to kOutageAfter
};
std::vector<Outage> list_outages(const Path& state_directory);

}  // namespace aenv::cache
