// What bounds the files, memory and connections that clients can make a server hold.

#include <list>

#include "base/lock.h"
#include "server/common/credentials.h"
#include "server/common/quota.h"
#include "server/e2b/retention.h"
#include "server/envd/reply_budget.h"
#include "unit/support.h"

namespace aenv::server {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::UnorderedElementsAre;

// 0 if nothing is refused.
template <typename Work>
int refusal_of(Work work) try {
  work();
  return 0;
} catch (const Error& error) {
  return http::status_of(error);
}

class Limits : public testing::Test {
 protected:
  // A file with nothing but a hole, which was last used that long ago.
  Path keep(const std::string& name, std::chrono::seconds age, uint64_t size_bytes = 0) {
    Path path = store_.api() / name;
    make_directories(path.parent_path());
    open_file(path, O_WRONLY | O_CREAT);
    fs::resize_file(path, size_bytes);
    fs::last_write_time(path, fs::file_time_type::clock::now() - age);
    return path;
  }
  std::vector<std::string> kept(const char* kind) { return list_directory(store_.api() / kind); }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
};

TEST_F(Limits, TheOldestUploadsMakeRoomButRecentOnesStay) {
  constexpr uint64_t kQuarter = kMaxKeptUploadBytes / 4;
  keep("uploads/oldest", 5h, kQuarter);
  keep("uploads/old", 4h, kQuarter);
  keep("uploads/recent", 1h, 2 * kQuarter);
  make_room_for_upload(store_, kQuarter);
  EXPECT_THAT(kept("uploads"), UnorderedElementsAre("old", "recent"));
  EXPECT_EQ(refusal_of([&] { make_room_for_upload(store_, 3 * kQuarter); }), 507);
  EXPECT_THAT(kept("uploads"), UnorderedElementsAre("recent"));
}

TEST_F(Limits, TheOldestBuildThatIsNotRunningMakesRoom) {
  const FileLock running = FileLock::acquire(keep("builds/running", 3h), LockMode::kExclusive);
  const Path oldest = keep("builds/oldest", 2h);
  for (size_t i = 2; i < kMaxKeptBuilds; ++i) keep(fmt::format("builds/{}", i), 1h);
  make_room_for_build(store_);
  EXPECT_EQ(kept("builds").size(), kMaxKeptBuilds - 1);
  EXPECT_FALSE(path_exists(oldest));
}

TEST(Replies, OnlySoManyAreLargeAtOnce) {
  const auto gather = [](size_t size_bytes) {
    return refusal_of([&] { std::ignore = ReplyBudget().add(size_bytes); });
  };
  std::list<ReplyBudget> large(ReplyBudget::kMaxLargeReplies);
  for (ReplyBudget& budget : large) EXPECT_TRUE(budget.add(ReplyBudget::kMaxBytes));
  EXPECT_FALSE(large.front().add(1));
  EXPECT_EQ(gather(ReplyBudget::kLargeBytes), 0);
  EXPECT_EQ(gather(ReplyBudget::kLargeBytes + 1), 429);
  large.pop_back();
  EXPECT_EQ(gather(ReplyBudget::kLargeBytes + 1), 0);
}

TEST(Connections, OneSandboxsCommandsHoldAtMostHalf) {
  Quotas quotas{.max_connections = 8};
  std::list<QuotaSlot> open;
  const auto call = [&](const char* sandbox) {
    return refusal_of([&] { open.emplace_back(quotas, sandbox, QuotaSlot::Kind::kEnvd); });
  };
  for (int i = 0; i < 4; ++i) EXPECT_EQ(call("a"), 0);
  EXPECT_EQ(call("a"), 429);
  EXPECT_EQ(call("b"), 0);
  open.pop_front();
  EXPECT_EQ(call("a"), 0);
}

}  // namespace
}  // namespace aenv::server
