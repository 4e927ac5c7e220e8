#pragma once

#include <functional>
#include <memory>

namespace aenv::block {

// A pool of threads for work that blocks. Threads start when there is work, and end after they have been idle
// for a while. A job must not throw. It must own everything that it uses, since it may outlive this object.
class Workers {
 public:
  explicit Workers(unsigned max_threads);

  void run(std::function<void()> job);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

}  // namespace aenv::block
