#pragma once

#include <list>

#include "base/progress.h"
#include "image/lazy/options.h"
#include "image/lazy/transfers.h"

namespace aenv::lazy {

// Downloads the rest of each blob that stays open, as far as the cache can hold them all, and checks it
// against its digests. It limits its rate, and pauses while readers are waiting. Thread-safe.
class Completion {
 public:
  // Says whether a layer still needs the cache. It is called before each step of a download.
  using IsWanted = std::function<bool(const Digest& layer)>;

  Completion(
      BlockCache& cache, Transfers& transfers, const Options& options, Progress& log,
      IsWanted is_wanted = [](const Digest&) { return true; });

  // Works on the blob for as long as the result is kept.
  [[nodiscard]] std::shared_ptr<void> add(std::shared_ptr<Blob> blob);

 private:
  struct Task {
    std::shared_ptr<Blob> blob;
    Deadline next_attempt;
    bool mismatched = false;  // its last download was not what its digests name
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
