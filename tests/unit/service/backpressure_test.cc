#include "service/backpressure.h"

#include <future>
#include <latch>

#include "unit/support.h"

namespace aenv::service {
namespace {

using namespace std::chrono_literals;

void refuse_as_full() { fail(ErrorCode::kOverloaded, "the node is full"); }

TEST(Backpressure, AStartFailsAtOnceIfNoOtherVmCanEnd) {
  Backpressure backpressure;
  std::ignore = backpressure.enter([] {});
  testing::MockFunction<void()> start;
  EXPECT_CALL(start, Call).WillOnce(refuse_as_full);
  test::expect_error(ErrorCode::kOverloaded, "full",
                     [&] { return backpressure.enter(start.AsStdFunction()); });
}

TEST(Backpressure, OnlyARefusalForLackOfRoomIsRetried) {
  Backpressure backpressure;
  const Backpressure::Slot running = backpressure.enter([] {});
  test::expect_error(ErrorCode::kRetry, "busy",
                     [&] { return backpressure.enter([] { fail(ErrorCode::kRetry, "busy"); }); });
}

TEST(Backpressure, ARefusedStartIsRetriedOnlyOnceAnotherVmHasEnded) {
  Backpressure backpressure;
  Backpressure::Slot running = backpressure.enter([] {});
  std::atomic<int> attempts = 0;
  auto waiting = std::async(std::launch::async, [&] {
    return backpressure.enter([&] {
      if (++attempts == 1) refuse_as_full();
    });
  });
  while (attempts == 0) std::this_thread::yield();
  EXPECT_EQ(waiting.wait_for(50ms), std::future_status::timeout);
  EXPECT_EQ(attempts, 1);
  running.reset();
  waiting.get();
  EXPECT_EQ(attempts, 2);
}

TEST(Backpressure, AVmThatEndsDuringTheRefusedAttemptIsNotMissed) {
  Backpressure backpressure;
  Backpressure::Slot running = backpressure.enter([] {});
  int attempts = 0;
  std::ignore = backpressure.enter([&] {
    if (++attempts > 1) return;
    running.reset();
    refuse_as_full();
  });
  EXPECT_EQ(attempts, 2);
}

TEST(Backpressure, StartsThatAreAllRefusedDoNotWaitForEachOther) {
  constexpr int kStarts = 4;
  Backpressure backpressure;
  std::latch all_under_way(kStarts);
  std::vector<std::jthread> threads;
  for (int i = 0; i < kStarts; ++i) {
    threads.emplace_back([&] {
      test::expect_error(ErrorCode::kOverloaded, "full", [&] {
        return backpressure.enter([&] {
          all_under_way.arrive_and_wait();
          refuse_as_full();
        });
      });
    });
  }
}

TEST(Backpressure, ManyJobsAllRunOnANodeWithRoomForOne) {
  Backpressure backpressure;
  std::atomic<bool> is_full = false;
  std::atomic<int> done = 0;
  std::vector<std::future<void>> jobs;
  for (int i = 0; i < 16; ++i) {
    jobs.push_back(std::async(std::launch::async, [&] {
      const Backpressure::Slot slot = backpressure.enter([&] {
        if (is_full.exchange(true)) refuse_as_full();
      });
      std::this_thread::sleep_for(1ms);
      ++done;
      is_full = false;
    }));
  }
  for (auto& job : jobs) job.get();
  EXPECT_EQ(done, 16);
}

}  // namespace
}  // namespace aenv::service
