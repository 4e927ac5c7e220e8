#include "cluster/fence.h"

#include "unit/vm/support.h"

namespace aenv::cluster {
namespace {

class Fences : public testing::Test {
 protected:
  Fences() { vm::write_profile(folder_, profile_, Durability::kCrash); }

  Fence fence_with(std::string_view text) {
    write_file_atomically(folder_.fence(), text, Durability::kCrash);
    return read_fence(folder_);
  }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  vm::VmRecord record_ = test::paused_vm("box");
  vm::Profile profile_{.template_id = "base"};
  const vm::VmFolder folder_ = test::add_vm(store_, record_);
};

TEST_F(Fences, GoThroughTheirStatesInTurn) {
  EXPECT_EQ(read_fence(folder_), Fence::kNone);
  EXPECT_FALSE(is_fenced(folder_));
  raise_fence(folder_);
  EXPECT_EQ(read_fence(folder_), Fence::kUnannounced);
  EXPECT_TRUE(is_fenced(folder_));
  announce_fence(folder_);
  EXPECT_EQ(read_fence(folder_), Fence::kAnnounced);
  mark_fence_current(folder_, record_, profile_);
  EXPECT_EQ(read_fence(folder_), Fence::kCurrent);
  lift_fence(folder_);
  EXPECT_EQ(read_fence(folder_), Fence::kNone);
}

// A node may lift an unannounced fence without asking etcd.
TEST_F(Fences, RaisingOneAgainDoesNotMakeItUnannounced) {
  announce_fence(folder_);
  raise_fence(folder_);
  EXPECT_EQ(read_fence(folder_), Fence::kAnnounced);
}

TEST_F(Fences, ThoseOfFormat1AreRead) {
  EXPECT_EQ(fence_with(""), Fence::kUnannounced);
  EXPECT_EQ(fence_with("stored\n"), Fence::kAnnounced);
}

TEST_F(Fences, OneThatMakesNoSenseCountsAsAnnounced) {
  for (const char* text : {"stor", "storing", "stored 1234\n", "\n"})
    EXPECT_EQ(fence_with(text), Fence::kAnnounced) << text;
}

TEST_F(Fences, AChangedRecordIsNoLongerCurrent) {
  mark_fence_current(folder_, record_, profile_);
  record_.lifetime.ttl = std::chrono::minutes(1);
  folder_.write(record_, Durability::kCrash);
  EXPECT_EQ(read_fence(folder_), Fence::kAnnounced);
  mark_fence_current(folder_, record_, profile_);
  EXPECT_EQ(read_fence(folder_), Fence::kCurrent);
}

TEST_F(Fences, AChangedProfileIsNoLongerCurrent) {
  mark_fence_current(folder_, record_, profile_);
  profile_.egress.internet = false;
  vm::write_profile(folder_, profile_, Durability::kCrash);
  EXPECT_EQ(read_fence(folder_), Fence::kAnnounced);
}

TEST_F(Fences, AChangeThatEtcdIsNotToldOfLeavesItCurrent) {
  mark_fence_current(folder_, record_, profile_);
  record_.runtime["disks"] = "fuse";
  record_.checkpoint.oci_config = "{}";
  folder_.write(record_, Durability::kCrash);
  vm::write_profile(folder_, profile_, Durability::kCrash);
  EXPECT_EQ(read_fence(folder_), Fence::kCurrent);
}

TEST_F(Fences, AVmWithNoProfileIsCurrentWithTheDefaultOne) {
  remove_tree(folder_.profile_file());
  mark_fence_current(folder_, record_, vm::profile_of(store_, record_));
  EXPECT_EQ(read_fence(folder_), Fence::kCurrent);
}

TEST_F(Fences, ADamagedRecordOrProfileStaysAnnounced) {
  for (const Path& file : {folder_.profile_file(), folder_.record_file()}) {
    mark_fence_current(folder_, record_, profile_);
    const std::string sound = read_file(file);
    write_file_atomically(file, "{", Durability::kCrash);
    EXPECT_EQ(read_fence(folder_), Fence::kAnnounced) << file;
    write_file_atomically(file, sound, Durability::kCrash);
  }
}

}  // namespace
}  // namespace aenv::cluster
