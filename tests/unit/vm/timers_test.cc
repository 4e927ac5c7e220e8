#include "vm/supervisor/timers.h"

#include "unit/vm/support.h"

namespace aenv::vm {
namespace {

using namespace std::chrono_literals;
using test::lifetime_with;

TimerAction action_for(const VmRecord& record, bool is_idle_check_due, bool is_waiting) {
  return choose_timer_action(record, is_idle_check_due, [&] { return is_waiting; });
}

// The wake-up is at most `delay` away. It may be less by the time that the test has taken.
void expect_wakeup_in(Milliseconds delay, Deadline wakeup) {
  EXPECT_LE(wakeup.poll_timeout_ms(), delay.count());
  EXPECT_GT(wakeup.poll_timeout_ms(), delay.count() / 2);
}

TEST(TimerActions, NothingIsDoneOrReadWhileNothingIsDue) {
  for (const Lifetime& lifetime : {Lifetime(), lifetime_with(1h, Expiry::kRemove)}) {
    testing::MockFunction<bool()> is_waiting;
    EXPECT_CALL(is_waiting, Call).Times(0);
    EXPECT_EQ(choose_timer_action({.lifetime = lifetime}, false, is_waiting.AsStdFunction()),
              TimerAction::kNothing);
    EXPECT_EQ(action_for({.lifetime = lifetime}, true, false), TimerAction::kCheckIdle);
  }
}

TEST(TimerActions, TheDeadlineComesBeforeTheIdleCheck) {
  for (const bool is_idle_check_due : {false, true}) {
    EXPECT_EQ(action_for({.lifetime = lifetime_with(-1s, Expiry::kPause)}, is_idle_check_due, false),
              TimerAction::kPause);
    EXPECT_EQ(action_for({.lifetime = lifetime_with(-1s, Expiry::kRemove)}, is_idle_check_due, false),
              TimerAction::kRemove);
  }
}

TEST(TimerActions, AGuestThatWaitsForALayerIsNeitherPausedNorIdle) {
  EXPECT_EQ(action_for({}, true, true), TimerAction::kWait);
  EXPECT_EQ(action_for({.lifetime = lifetime_with(-1s, Expiry::kPause)}, false, true), TimerAction::kWait);
}

TEST(TimerActions, AGuestThatWaitsIsRemovedUnlessItWritesAVolume) {
  VmRecord record{.lifetime = lifetime_with(-1s, Expiry::kRemove), .volumes = {{.read_only = true}}};
  EXPECT_EQ(action_for(record, false, true), TimerAction::kRemove);
  record.volumes.push_back({.read_only = false});
  EXPECT_EQ(action_for(record, false, true), TimerAction::kWait);
  EXPECT_EQ(action_for(record, false, false), TimerAction::kRemove);
}

TEST(Wakeups, ASupervisorWithNoTimerSleepsForEver) { EXPECT_EQ(next_wakeup({}, {}), Deadline::never()); }

TEST(Wakeups, ComeAtTheEarlierOfTheDeadlineAndTheIdleCheck) {
  const Deadline soon = Deadline::after(2s);
  EXPECT_EQ(next_wakeup(lifetime_with(8s, Expiry::kPause), {.idle_check = soon}), soon);
  expect_wakeup_in(4s, next_wakeup(lifetime_with(4s, Expiry::kPause), {.idle_check = Deadline::after(1h)}));
  EXPECT_TRUE(next_wakeup(lifetime_with(-1s, Expiry::kPause), {}).passed());
}

TEST(Wakeups, ADistantDeadlineIsCheckedEveryTenSecondsInCaseTheClockIsSet) {
  expect_wakeup_in(10s, next_wakeup(lifetime_with(1h, Expiry::kPause), {}));
}

TEST(Wakeups, AFailedActionIsNotRetriedAtOnce) {
  const Timers timers{.idle_check = Deadline::after({}), .not_before = Deadline::after(1min)};
  EXPECT_EQ(next_wakeup(lifetime_with(-1s, Expiry::kPause), timers), timers.not_before);
}

TEST(Wakeups, AFrozenGuestIsTriedEverySecondWhateverElseWaits) {
  expect_wakeup_in(1s, next_wakeup({}, {.not_before = Deadline::after(1min), .is_frozen = true}));
}

TEST(Lifetimes, OnlyAnIdlePauseLeavesTheClockRunning) {
  for (const PauseCause cause : {PauseCause::kRequest, PauseCause::kIdle, PauseCause::kDeadline}) {
    Lifetime lifetime = lifetime_with(1min, Expiry::kPause);
    lifetime.note_pause(cause);
    EXPECT_EQ(lifetime.deadline.has_value(), cause == PauseCause::kIdle);
    lifetime.start_clock();
    EXPECT_EQ(lifetime.time_left().value() > 30min, cause != PauseCause::kIdle);
  }
}

TEST(Lifetimes, OnlyANewTimeToLiveRestartsTheClock) {
  Lifetime lifetime = lifetime_with(1min, Expiry::kPause);
  const auto deadline = lifetime.deadline;
  lifetime.apply({.on_ttl = Expiry::kRemove, .idle = 5s});
  EXPECT_EQ(lifetime.deadline, deadline);
  EXPECT_EQ(lifetime.ttl, 1h);
  lifetime.apply({.ttl = 0s});
  lifetime.start_clock();
  EXPECT_EQ(lifetime.time_left(), std::nullopt);
  EXPECT_EQ(lifetime.on_ttl, Expiry::kRemove);
  EXPECT_EQ(lifetime.idle, 5s);
}

}  // namespace
}  // namespace aenv::vm
