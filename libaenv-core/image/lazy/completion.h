#pragma once

#include <list>

#include "base/progress.h"
#include "image/lazy/options.h"
#include "image/lazy/transfers.h"

namespace aenv::lazy {

// Downloads the missing chunks of each blob that stays open, provided that they fit in the cache beside the
// other open blobs, and then checks the blob against its digests. This class limits its rate, and pauses
// while readers are waiting. Thread-safe.
class Completion {
 public:
  // Says whether a layer still needs the cache. It is called before each step of a download.
  using IsWanted = std::function<bool(const Digest& layer)>;

  Completion(
      BlockCache& cache, Transfers& transfers, const Options& options, Progress& log,
      IsWanted is_wanted = [](const Digest&) { return true; });

  // Schedules the blob's download, which goes on for as long as the caller keeps the returned handle.
  [[nodiscard]] std::shared_ptr<void> add(std::shared_ptr<Blob> blob);

 private:
  struct Task {
    std::shared_ptr<Blob> blob;
    Deadline next_attempt;
    bool mismatched = false;  // the blob's last download did not match its digests
  };

  void run(const std::stop_token& stop);
  std::shared_ptr<Task> next_task();
  [[nodiscard]] bool fits(Blob& blob) const;
  bool download(const std::shared_ptr<Task>& task, const std::stop_token& stop);
  void verify(Task& task, const std::stop_token& stop);

  BlockCache& cache_;
  Transfers& transfers_;
  const Options& options_;
  Progress& log_;
  const IsWanted is_wanted_;

  std::mutex mutex_;  // clients' threads add to `tasks_` while the downloading thread goes through it
  std::list<std::weak_ptr<Task>> tasks_;
  std::jthread thread_;
};

}  // namespace aenv::lazy
