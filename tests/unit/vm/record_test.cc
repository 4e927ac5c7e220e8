#include "vm/model/record.h"

#include "unit/json.h"
#include "unit/vm/support.h"
#include "vm/model/amendment.h"
#include "vm/model/origin.h"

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

TEST_F(VmFolders, AStandInHasTheOldIdAsSoonAsItsFolderIsInPlace) {
  VmRecord stand_in = test::paused_vm();
  stand_in.replaces = Replaced{record_.id, "box", record_.created};
  const VmFolder first = test::add_vm(store_, stand_in);
  EXPECT_EQ(load_vm(store_, stand_in.id).name, "");
  rename_path(first.path(), VmFolder(store_, record_.id).path());
  std::filesystem::create_directory_symlink(record_.id.text(), first.path());
  EXPECT_EQ(load_vm(store_, record_.id).name, "box");
  EXPECT_THAT(list_vm_ids(store_), testing::ElementsAre(record_.id));
  EXPECT_FALSE(try_resolve_vm(store_, stand_in.id.text()));
  EXPECT_FALSE(first.observe());
}

TEST_F(VmFolders, AVmIsNotLostWhileAResetEndsItsGuest) {
  std::ignore = test::add_running_vm(store_, record_);
  const VmFolder folder(store_, record_.id);
  {
    const FileLock resetting = FileLock::acquire(folder.reset_lock_file(), LockMode::kExclusive);
    EXPECT_EQ(load_vm(store_, record_.id).state, VmState::kRunning);
  }
  EXPECT_EQ(load_vm(store_, record_.id).state, VmState::kLost);
}

TEST_F(VmFolders, AnOriginThatWasNeverSyncedIsNotTrustedAfterAReboot) {
  const VmFolder folder = test::add_vm(store_, record_);
  store::Workspace workspace(store_);
  write_origin(folder, {.spec = {.cold = true}}, folder.layers());
  EXPECT_TRUE(read_origin(folder, workspace).value().spec.cold);
  write_origin(folder, {.unsynced_in_boot = "another boot"}, folder.layers());
  EXPECT_FALSE(read_origin(folder, workspace));
}

TEST(VmRecords, AnAmendmentReplacesAVariableAndLeavesTheOthers) {
  VmRecord record;
  record.checkpoint.defaults = {.env = {"A=1", "AB=2"}, .user = "app", .working_dir = "/srv"};
  apply({.variables = {"A=x=y"}, .working_dir = "src", .secrets = {"token"}}, record);
  EXPECT_THAT(record.checkpoint.defaults.env, testing::ElementsAre("AB=2", "A=x=y"));
  EXPECT_EQ(record.checkpoint.defaults.working_dir, "/srv/src");
  EXPECT_EQ(record.checkpoint.defaults.user, "app");
  EXPECT_THAT(record.checkpoint.secrets, testing::ElementsAre("token"));
}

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
