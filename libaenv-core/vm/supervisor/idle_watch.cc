#include "vm/supervisor/idle_watch.h"

#include "vm/ops/process_usage.h"

namespace aenv::vm {
namespace {

// A guest that takes this share of one CPU is at work. An idle guest takes a few hundredths, even emulated.
constexpr double kBusyShare = 0.1;

Deadline next_check_for(Milliseconds limit) {
  return Deadline::after(std::clamp(limit / 4, Milliseconds(250), Milliseconds(15'000)));
}

}  // namespace

IdleWatch::IdleWatch(pid_t vmm, Milliseconds limit)
    : vmm_(vmm), limit_(limit), cpu_time_(cpu_time_of(vmm)), next_check_(next_check_for(limit)) {}

bool IdleWatch::is_idle(Clock::time_point last_client) {
  const Clock::time_point now = Clock::now();
  const Clock::duration cpu_time = cpu_time_of(vmm_);
  if (cpu_time - cpu_time_ > (now - checked_at_) * kBusyShare) last_busy_ = now;
  cpu_time_ = cpu_time;
  checked_at_ = now;
  next_check_ = next_check_for(limit_);
  return now - std::max(last_busy_, last_client) >= limit_;
}

}  // namespace aenv::vm
