#include "vm/supervisor/timers.h"

namespace aenv::vm {
namespace {

// The wall clock may be set, or the host suspended, so a deadline is looked at this often.
constexpr Milliseconds kDeadlineCheckInterval{10'000};
constexpr std::chrono::seconds kThawRetryInterval{1};

}  // namespace

TimerAction choose_timer_action(const VmRecord& record, bool is_idle_check_due,
                                const std::function<bool()>& is_waiting) {
  TimerAction action = is_idle_check_due ? TimerAction::kCheckIdle : TimerAction::kNothing;
  if (record.lifetime.expired())
    action = record.lifetime.on_ttl == Expiry::kRemove ? TimerAction::kRemove : TimerAction::kPause;
  // A guest that waits for a remote layer's source is not idle, and can neither be paused nor write out its
  // volumes.
  const bool needs_guest =
      action != TimerAction::kNothing && (action != TimerAction::kRemove || record.writes_volumes());
  return needs_guest && is_waiting() ? TimerAction::kWait : action;
}

Deadline next_wakeup(const Lifetime& lifetime, const Timers& timers) {
  Deadline wakeup = timers.idle_check;
  if (const auto left = lifetime.time_left())
    wakeup = std::min(wakeup, Deadline::after(std::min(*left, kDeadlineCheckInterval)));
  wakeup = std::max(wakeup, timers.not_before);
  return timers.is_frozen ? std::min(wakeup, Deadline::after(kThawRetryInterval)) : wakeup;
}

}  // namespace aenv::vm
