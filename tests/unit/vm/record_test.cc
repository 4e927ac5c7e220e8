#include "vm/model/record.h"

#include "unit/json.h"
#include "unit/vm/support.h"

namespace aenv::vm {
namespace {

TEST(VmRecords, OneOfTheReleaseIsReadAndKeepsItsKeys) {
  const auto record = from_json_text<VmRecord>(test::kReleasedVm, "vm.json");
  EXPECT_EQ(record.id.text(), "0123456789abcdef");
  EXPECT_EQ(record.state, VmState::kPaused);
  EXPECT_EQ(record.kept.disk_iops, 100U);
  EXPECT_EQ(record.network.limit, net::Policy::parse({}, {"c.test"}));
  EXPECT_EQ(record.lifetime.paused_by, PauseCause::kIdle);
  EXPECT_EQ(record.lifetime.deadline.value().time_since_epoch().count(), 1767225660000);
  EXPECT_THAT(record.checkpoint.defaults.env, testing::ElementsAre("A=100%"));
  test::expect_keys(Document::of(record), test::kReleasedVm);
}

class VmFolders : public testing::Test {
 protected:
  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  const VmRecord record_ = test::paused_vm("box");
};

TEST_F(VmFolders, ARunningVmIsLostOnceNothingHoldsItsLock) {
  {
    const FileLock supervisor = test::add_running_vm(store_, record_);
    EXPECT_EQ(load_vm(store_, record_.id).state, VmState::kRunning);
  }
  EXPECT_EQ(load_vm(store_, record_.id).state, VmState::kLost);
}

TEST_F(VmFolders, AVmIsLostIfItsRecordIsEmptyOrAnothers) {
  const VmFolder folder = test::add_vm(store_, record_);
  for (const std::string& text : {std::string(), test::kReleasedVm}) {
    write_file_atomically(folder.record_file(), text, Durability::kCrash);
    const VmRecord seen = load_vm(store_, record_.id);
    EXPECT_EQ(seen.state, VmState::kLost);
    EXPECT_EQ(seen.id, record_.id);
    EXPECT_EQ(not_running(seen).code(), ErrorCode::kDamaged);
  }
}

TEST_F(VmFolders, ANameIsTakenUntilItsVmIsGone) {
  test::add_vm(store_, record_);
  test::expect_error(ErrorCode::kConflict, "is already named 'box'",
                     [&] { test::add_vm(store_, test::paused_vm("box")); });
  discard_vm(store_, record_);
  const VmRecord next = test::paused_vm("box");
  test::add_vm(store_, next);
  EXPECT_EQ(resolve_vm(store_, "box"), next.id);
}

}  // namespace
}  // namespace aenv::vm
