#include "service/capacity.h"

#include <future>

#include "unit/vm/support.h"

namespace aenv::service {
namespace {

using namespace std::chrono_literals;

class NodeCapacity : public testing::Test {
 protected:
  static void expect_refusal(const std::string& words, const std::function<void()>& admit) {
    test::expect_error(ErrorCode::kOverloaded, words, admit);
  }

  // A VM of 256M whose supervisor is this process, so nothing may remove it.
  void add_running_vm(const std::string& pool = "") {
    vm::VmRecord record = test::paused_vm();
    record.pool = pool;
    record.supervisor = ProcessId::self();
    supervisors_.push_back(test::add_running_vm(store_, record));
  }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  std::vector<FileLock> supervisors_;
};

TEST_F(NodeCapacity, StartsUnderWayCountAndARefusalHoldsNoTicket) {
  Capacity capacity(store_, {.sandboxes = 3, .reserve_bytes = 0});
  {
    const Capacity::Ticket ticket = capacity.admit(2, kMiB);
    for (int i = 0; i < 1000 && !HasFailure(); ++i)
      expect_refusal("at most 3 sandboxes", [&] { capacity.admit(2, kMiB); });
    EXPECT_NO_THROW(capacity.admit(1, kMiB));
  }
  EXPECT_NO_THROW(capacity.admit(3, kMiB));
}

TEST_F(NodeCapacity, RunningVmsCountButPausedOnesAndPoolMembersDoNot) {
  Capacity capacity(store_, {.sandboxes = 2, .reserve_bytes = 0});
  add_running_vm();
  add_running_vm("base");
  test::add_vm(store_, test::paused_vm());
  EXPECT_EQ(capacity.running().sandboxes, 1U);
  EXPECT_EQ(capacity.running().promised_bytes, 256 * kMiB);
  EXPECT_NO_THROW(capacity.admit(1, kMiB));
  add_running_vm();
  expect_refusal("at most 2 sandboxes", [&] { capacity.admit(1, kMiB); });
}

TEST_F(NodeCapacity, TheGuestsMemoryTogetherIsLimited) {
  Capacity capacity(store_, {.reserve_bytes = 0, .promised_bytes = kGiB});
  add_running_vm();
  EXPECT_NO_THROW(capacity.admit(3, 256 * kMiB));
  expect_refusal("of memory together", [&] { capacity.admit(3, 256 * kMiB + 1); });
}

TEST_F(NodeCapacity, ByDefaultATenthOfTheHostsMemoryIsKeptAndTenTimesItIsPromised) {
  const Capacity capacity(store_, {});
  EXPECT_TRUE(capacity.has_memory_for(2, {10 * kGiB, kGiB + 128 * kMiB}));
  EXPECT_FALSE(capacity.has_memory_for(3, {10 * kGiB, kGiB + 128 * kMiB}));
  EXPECT_EQ(capacity.max_promised_bytes({10 * kGiB, 0}), 100 * kGiB);
}

TEST_F(NodeCapacity, NothingIsAdmittedIntoTheMemorysReserve) {
  Capacity capacity(store_, {.reserve_bytes = HostMemory::measure().total_bytes});
  expect_refusal("of memory available", [&] { capacity.admit(1, kMiB); });
}

TEST_F(NodeCapacity, AFullDiskRefusesNewVmsButNotThoseThatResume) {
  Capacity capacity(store_, {.reserve_bytes = 0}, DiskReserve::parse("100000T"));
  expect_refusal("disk-reserve", [&] { capacity.admit_new(1, kMiB); });
  EXPECT_NO_THROW(capacity.admit(1, kMiB));
  test::expect_error(ErrorCode::kLowDiskSpace, "kept in reserve", [&] { capacity.check_disk_room(1); });
  test::expect_error(ErrorCode::kLowDiskSpace, "kept in reserve",
                     [&] { capacity.check_disk_room_for_snapshot(); });
}

TEST_F(NodeCapacity, ASnapshotMayUseHalfOfTheDisksReserve) {
  const uint64_t reserve_bytes = DiskSpace::of(store_.root()).free_bytes / 2 * 3;
  const Capacity capacity(store_, {}, DiskReserve::parse(std::to_string(reserve_bytes)));
  test::expect_error(ErrorCode::kLowDiskSpace, "kept in reserve", [&] { capacity.check_disk_room(1); });
  EXPECT_NO_THROW(capacity.check_disk_room_for_snapshot());
}

TEST_F(NodeCapacity, ClosingWaitsForStartsUnderWayAndRefusesOthersUntilItOpens) {
  Capacity capacity(store_, {.reserve_bytes = 0});
  Capacity::Ticket ticket = capacity.admit(1, kMiB);
  auto closed = std::async(std::launch::async, [&] { capacity.close(Deadline::never()); });
  EXPECT_EQ(closed.wait_for(50ms), std::future_status::timeout);
  ticket.reset();
  closed.get();
  expect_refusal("draining", [&] { capacity.admit(1, kMiB); });
  capacity.open();
  EXPECT_NO_THROW(capacity.admit(1, kMiB));
}

TEST_F(NodeCapacity, TwoStartsAreNeverBothGivenTheLastRoom) {
  Capacity capacity(store_, {.sandboxes = 1, .reserve_bytes = 0});
  std::atomic<int> holders = 0;
  std::atomic<int> admitted = 0;
  const auto start_often = [&] {
    for (int i = 0; i < 100; ++i) {
      try {
        const Capacity::Ticket ticket = capacity.admit(1, kMiB);
        EXPECT_EQ(++holders, 1);
        std::this_thread::yield();
        --holders;
        ++admitted;
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::kOverloaded);
      }
    }
  };
  {
    const std::array threads{std::jthread(start_often), std::jthread(start_often), std::jthread(start_often)};
  }
  EXPECT_GT(admitted, 0);
}

TEST_F(NodeCapacity, OnlySoManyBuildsRunAtOnce) {
  Capacity capacity(store_, {});
  std::vector<Capacity::Ticket> builds;
  for (size_t i = 0; i < Capacity::kMaxBuilds; ++i) builds.push_back(capacity.try_admit_build().value());
  EXPECT_FALSE(capacity.try_admit_build().has_value());
  EXPECT_EQ(capacity.builds_running(), Capacity::kMaxBuilds);
  builds.pop_back();
  EXPECT_TRUE(capacity.try_admit_build().has_value());
  builds.clear();
  EXPECT_EQ(capacity.builds_running(), 0U);
}

}  // namespace
}  // namespace aenv::service
