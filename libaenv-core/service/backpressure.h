#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

namespace aenv::service {

// Lets the starts of one command wait for each other when the nodes are full. A start that is refused is
// tried again once another VM of the command has ended. It fails only if the command has no other VM running
// or starting. Thread-safe.
class Backpressure {
 public:
  // A VM counts as running until its Slot is destroyed.
  using Slot = std::shared_ptr<void>;

  // Calls `start`, and retries it while it throws kOverloaded and another of our VMs may still end.
  [[nodiscard]] Slot enter(const std::function<void()>& start);

 private:
  void leave(bool made_room);

  std::mutex mutex_;  // guards the two counts, so that no waiting start misses the end of a VM
  std::condition_variable changed_;
  size_t under_way_ = 0;
  uint64_t ended_ = 0;
};

}  // namespace aenv::service
