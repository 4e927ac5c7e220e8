#pragma once

// What a supervisor does by the clock: it ends or pauses its VM at the deadline, and puts an idle VM to
// sleep.

#include <functional>

#include "vm/model/record.h"

namespace aenv::vm {

enum class TimerAction {
  kNothing,
  kWait,       // something is due, but needs a guest that is waiting for the source of a remote layer
  kCheckIdle,  // see whether the VM has been idle for long enough, and put it to sleep if so
  kPause,
  kRemove,
};

// `is_waiting` says whether the guest waits for a source. It reads files, so it is called only if its answer
// affects the result.
TimerAction choose_timer_action(const VmRecord& record, bool is_idle_check_due,
                                const std::function<bool()>& is_waiting);

struct Timers {
  Deadline idle_check = Deadline::never();
  // After an idle check, a pause or a removal has failed or had to wait, none is tried before this time. This
  // does not delay another attempt to reach the agent.
  Deadline not_before = Deadline::after({});
  bool is_frozen = false;  // the agent could not be reached after a snapshot, and is to be tried again
};

// When the supervisor must wake up, if no request and no failure wakes it before.
Deadline next_wakeup(const Lifetime& lifetime, const Timers& timers);

}  // namespace aenv::vm
