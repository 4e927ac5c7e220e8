#pragma once

#include <functional>
#include <memory>

namespace aenv::block {

// Threads for work that blocks. They start when there is work and end when there has been none for a while.
// Jobs own all that they use, since they may outlive this object, and must not throw.
class Workers {
 public:
  explicit Workers(unsigned max_threads);

  void run(std::function<void()> job);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace aenv::block
