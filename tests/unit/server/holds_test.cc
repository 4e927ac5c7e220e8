#include "server/common/holds.h"

#include <future>

#include "unit/support.h"

namespace aenv::server {
namespace {

using namespace std::chrono_literals;

// What has happened to a FakeVm.
struct VmEvents {
  const vm::VmId id = vm::VmId::random();
  std::atomic<int> keeps = 0;
  std::atomic<int> removals = 0;
  std::atomic<bool> is_destroyed = false;
  std::function<void()> during_removal = [] {};
};

class FakeVm final : public service::NewVms {
 public:
  explicit FakeVm(VmEvents& events) : events_(events) {}
  ~FakeVm() override { events_.is_destroyed = true; }

  [[nodiscard]] std::vector<vm::VmId> ids() const override { return {events_.id}; }
  void keep() override { ++events_.keeps; }
  void remove(Progress& /*progress*/) override {
    ++events_.removals;
    events_.during_removal();
  }

 private:
  VmEvents& events_;
};

class MockLog : public Progress {
 public:
  MOCK_METHOD(void, warn, (std::string_view), (override));
};

class HeldVms : public testing::Test {
 protected:
  void hold(VmEvents& events, Milliseconds term) { holds_->add(std::make_unique<FakeVm>(events), term); }

  static void await_removal(const VmEvents& events) {
    for (const Deadline deadline = Deadline::after(30s); events.removals == 0 && !deadline.passed();)
      std::this_thread::sleep_for(5ms);
    ASSERT_EQ(events.removals, 1);
  }

  VmEvents first_;
  VmEvents second_;
  testing::StrictMock<MockLog> log_;
  std::optional<Holds> holds_{log_};
};

TEST_F(HeldVms, OnlyOneWhoseTermHasPassedIsRemoved) {
  hold(first_, 1h);
  hold(second_, 1ms);
  await_removal(second_);
  EXPECT_EQ(first_.removals, 0);
  EXPECT_FALSE(first_.is_destroyed);
}

TEST_F(HeldVms, ARenewalExtendsTheTerm) {
  hold(first_, 1s);
  hold(second_, 1s);
  while (second_.removals == 0) {
    holds_->renew(first_.id);
    std::this_thread::sleep_for(5ms);
  }
  EXPECT_FALSE(first_.is_destroyed);
  EXPECT_EQ(first_.removals, 0);
  await_removal(first_);
}

TEST_F(HeldVms, KeepingEndsTheHoldAndMayBeRepeated) {
  hold(first_, 1h);
  holds_->keep(first_.id);
  holds_->keep(first_.id);
  holds_->renew(first_.id);
  EXPECT_EQ(holds_->take(first_.id), nullptr);
  EXPECT_EQ(first_.keeps, 1);
  EXPECT_EQ(first_.removals, 0);
}

TEST_F(HeldVms, TakingGivesTheVmBackUntouched) {
  hold(first_, 1h);
  const auto taken = holds_->take(first_.id);
  ASSERT_NE(taken, nullptr);
  EXPECT_THAT(taken->ids(), testing::ElementsAre(first_.id));
  holds_->keep(first_.id);
  EXPECT_EQ(first_.keeps + first_.removals, 0);
}

TEST_F(HeldVms, OneThatIsBeingRemovedCannotBeKeptAndBlocksNoOther) {
  std::promise<void> may_finish;
  first_.during_removal = [finish = may_finish.get_future().share()] { finish.wait(); };
  hold(first_, 1ms);
  hold(second_, 1h);
  await_removal(first_);
  test::expect_error(ErrorCode::kNotFound, "lost touch", [&] { holds_->keep(first_.id); });
  test::expect_error(ErrorCode::kNotFound, "lost touch", [&] { holds_->renew(first_.id); });
  holds_->keep(second_.id);
  may_finish.set_value();
  EXPECT_EQ(first_.keeps, 0);
  EXPECT_EQ(second_.keeps, 1);
}

TEST_F(HeldVms, AFailedRemovalIsLoggedAndLaterOnesStillHappen) {
  EXPECT_CALL(log_, warn(testing::Eq("it is busy")));
  first_.during_removal = [] { fail(ErrorCode::kRetry, "it is busy"); };
  hold(first_, 1ms);
  await_removal(first_);
  hold(second_, 1ms);
  await_removal(second_);
}

// Destroying a real NewVms that was not kept removes its VMs.
TEST_F(HeldVms, AServerThatStopsKeepsNone) {
  hold(first_, 1h);
  holds_.reset();
  EXPECT_TRUE(first_.is_destroyed);
  EXPECT_EQ(first_.keeps, 0);
}

}  // namespace
}  // namespace aenv::server
