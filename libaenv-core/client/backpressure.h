#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "base/error.h"

namespace aenv::client {

// The error number of a node's refusal for being full or busy.
constexpr int kNoRoom = EUSERS;

// Pieces of our own work that compete for room on nodes. One that finds none waits for another to end, and
// fails only when there is no other. Thread-safe.
class Backpressure {
 public:
  // The work counts as under way until this is let go.
  using Place = std::shared_ptr<void>;

  // Repeats `start` for as long as it is refused and there is hope.
  [[nodiscard]] Place enter(const std::function<void()>& start);

 private:
  void leave(bool made_room);

  std::mutex mutex_;
  std::condition_variable changed_;
  size_t under_way_ = 0;
  uint64_t ended_ = 0;
};

}  // namespace aenv::client
