#pragma once

#include <sys/types.h>

#include "base/deadline.h"

namespace aenv::vm {

// Decides when nothing has used a VM for long enough: it has had no client, and has not been computing.
class IdleWatch {
 public:
  IdleWatch(pid_t vmm, Milliseconds limit);

  // When to call `is_idle` next.
  [[nodiscard]] Deadline next_check() const { return next_check_; }
  // `last_client` is when a client was last connected, which may be now.
  bool is_idle(Clock::time_point last_client);

 private:
  pid_t vmm_;
  Milliseconds limit_;
  Clock::time_point last_busy_ = Clock::now();
  Clock::time_point checked_at_ = Clock::now();
  Clock::duration cpu_time_;
  Deadline next_check_;
};

}  // namespace aenv::vm
