// Idempotency keys on a host that is in no cluster.

#include <future>

#include "service/hidden.h"
#include "service/local_ownership.h"
#include "unit/vm/support.h"

namespace aenv::service {
namespace {

using namespace std::chrono_literals;

class RequestKeys : public testing::Test {
 protected:
  // A start with that key, which makes the VM with that ID.
  void start(const std::string& hash, const vm::VmId& id) {
    const auto reservation = ownership_.reserve({hash});
    EXPECT_EQ(reservation->earlier, std::nullopt);
    EXPECT_EQ(ownership_.add({id}, {hash}), std::nullopt);
  }
  std::optional<vm::VmId> earlier(const std::string& hash) { return ownership_.reserve({hash})->earlier; }
  std::vector<std::string> key_files() { return list_directory(store_.api() / "requests"); }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  LocalOwnership ownership_{store_};
  const vm::VmRecord record_ = test::paused_vm();
  const vm::VmFolder folder_ = test::add_vm(store_, record_);
};

TEST_F(RequestKeys, AKeyGivesItsVmEvenAfterARestartOfTheServer) {
  start("abc", record_.id);
  EXPECT_EQ(earlier("abc"), record_.id);
  EXPECT_EQ(earlier("other"), std::nullopt);
  EXPECT_EQ(LocalOwnership(store_).reserve({"abc"})->earlier, record_.id);
}

TEST_F(RequestKeys, ARequestWithoutAKeyLeavesNoFile) {
  start("", record_.id);
  EXPECT_EQ(earlier(""), std::nullopt);
  EXPECT_THAT(key_files(), testing::IsEmpty());
}

TEST_F(RequestKeys, AKeyIsFreeAgainOnceAClientCannotUseItsVm) {
  start("abc", record_.id);
  for (const auto& change : std::vector<std::function<void(vm::VmRecord&)>>{
           [](vm::VmRecord& record) { record.state = vm::VmState::kFailed; },
           [](vm::VmRecord& record) { record.lifetime = test::lifetime_with(-1s, vm::Expiry::kRemove); },
           [](vm::VmRecord& record) { record.labels[kHiddenLabel] = ""; }}) {
    vm::VmRecord changed = record_;
    change(changed);
    folder_.write(changed, Durability::kCrash);
    EXPECT_EQ(earlier("abc"), std::nullopt);
  }
  ownership_.remove({record_.id}, no_progress());
  const vm::VmRecord next = test::paused_vm();
  test::add_vm(store_, next);
  start("abc", next.id);
  EXPECT_EQ(earlier("abc"), next.id);
}

TEST_F(RequestKeys, ASecondAttemptWaitsForTheFirstOnlyUntilItsTimeout) {
  const auto first = ownership_.reserve({"abc"});
  test::expect_error(ErrorCode::kRetry, "", [&] { ownership_.reserve({.hash = "abc", .timeout = 20ms}); });
}

TEST_F(RequestKeys, OfManyAttemptsAtOnceOnlyOneStartsAVm) {
  std::atomic<int> starts = 0;
  std::vector<std::future<void>> attempts;
  for (int i = 0; i < 8; ++i) {
    attempts.push_back(std::async(std::launch::async, [&] {
      const RequestKey key{.hash = "abc", .timeout = 1min};
      // This attempt fails, so its key's file is removed while the others wait for it.
      ownership_.reserve(key);
      const auto reservation = ownership_.reserve(key);
      if (reservation->earlier) return;
      ++starts;
      ownership_.add({record_.id}, key);
    }));
  }
  for (auto& attempt : attempts) attempt.get();
  EXPECT_EQ(starts, 1);
  EXPECT_EQ(earlier("abc"), record_.id);
}

TEST_F(RequestKeys, AKeyStaysOnlyWhileItsVmOrItsRequestDoes) {
  start("alive", record_.id);
  const auto under_way = ownership_.reserve({"under-way"});
  for (int i = 0; i < 20; ++i) {
    start(std::to_string(i), vm::VmId::random());
    EXPECT_LE(key_files().size(), 3U);
  }
  EXPECT_EQ(ownership_.remove_unused_keys(), 2U);
  EXPECT_THAT(key_files(), testing::UnorderedElementsAre("alive", "under-way"));
}

}  // namespace
}  // namespace aenv::service
