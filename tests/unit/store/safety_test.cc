#include <sys/stat.h>

#include "base/process.h"
#include "base/sha256.h"
#include "base/socket.h"
#include "storage/store/check.h"
#include "storage/store/collection.h"
#include "storage/store/id_index.h"
#include "storage/store/removal.h"
#include "storage/store/verification.h"
#include "storage/store/versions.h"
#include "storage/store/volume.h"
#include "storage/store/workspace.h"
#include "unit/support.h"

namespace aenv::store {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::expect_error;

class StoreSafety : public testing::Test {
 protected:
  static LayerRef add_layer(Workspace& workspace, const std::string& content) {
    const NewLayer layer{workspace.folder() / random_hex(8), sha256(content)};
    write_file_atomically(layer.file, content, Durability::kCrash);
    workspace.publish_layers({&layer, 1});
    return {layer.digest, content.size()};
  }

  // Without a source it is a disk that was recovered.
  RecordId add_image(const std::string& content, const std::string& source = "registry/image") {
    Workspace workspace(store_);
    return workspace.publish_record({.disk = {add_layer(workspace, content)}, .origin = {.source = source}});
  }

  RecordId add_snapshot(const std::string& content, const std::string& vm = "0123456789abcdef") {
    Workspace workspace(store_);
    return workspace.publish_record(
        {.guest = GuestState{.device_state = add_layer(workspace, content), .vm = vm}});
  }

  void set_idle(const RecordId& id, std::chrono::hours time) {
    fs::last_write_time(find_record_file(store_, id).value(), fs::file_time_type::clock::now() - time);
  }

  // In place, and moving the modification time by `later`.
  static void overwrite(const Path& file, const std::string& content, std::chrono::seconds later) {
    const auto time = fs::last_write_time(file);
    ::chmod(file.c_str(), 0644);
    write_all(open_file(file, O_WRONLY | O_TRUNC).get(), as_bytes(content), "a file");
    fs::last_write_time(file, time + later);
  }

  bool has(const RecordId& id) { return find_record_file(store_, id).has_value(); }
  Path layer_of(const std::string& content) { return store_.layer_path(sha256(content)); }

  test::Scratch scratch_;
  Store store_ = Store::open(scratch_ / "state");
};

TEST_F(StoreSafety, ACopyMadeOfLinksGetsItsOwnLocksAndUppersAndNoSocket) {
  const Path vm = "vms/0123456789abcdef";
  make_directories(store_.root() / vm / "live/disk0");
  const FileLock lock = FileLock::acquire(store_.root() / vm / "lock", LockMode::kExclusive);
  const UniqueFd listener = listen_unix(store_.run() / "socket");
  const Path upper = vm / "live/disk0/0.data";
  pwrite_all(open_file(store_.root() / upper, O_WRONLY | O_CREAT).get(), as_bytes(std::string("data")), kGiB,
             "");
  add_image("layer");

  for (const char* option : {"-al", "-as"}) {
    const Path root = scratch_ / option;
    ASSERT_EQ(run_program("/bin/cp", {option, store_.root(), root}, Deadline::never()).status, 0);
    Store::open(store_.root());
    const Store copy = Store::open(root);
    EXPECT_TRUE(FileLock::try_acquire_existing(root / vm / "lock", LockMode::kExclusive));
    EXPECT_FALSE(try_connect_unix(copy.run() / "socket"));
    EXPECT_FALSE(fs::equivalent(root / upper, store_.root() / upper));
    std::string data(4, '\0');
    pread_exact(open_file(root / upper, O_RDONLY).get(), as_mutable_bytes(data), kGiB, "the copy");
    EXPECT_EQ(data, "data");
    EXPECT_LT(disk_usage(root / upper), 16 * kMiB);
    EXPECT_TRUE(fs::equivalent(copy.layer_path(sha256("layer")), layer_of("layer")));
  }

  rename_path(store_.root(), scratch_ / "moved");
  const Store moved = Store::open(scratch_ / "moved");
  EXPECT_FALSE(FileLock::try_acquire_existing(moved.root() / vm / "lock", LockMode::kExclusive));
  EXPECT_TRUE(try_connect_unix(moved.run() / "socket"));
}

TEST_F(StoreSafety, ACopyThatSharesAFolderWithItsOriginalIsRefused) {
  rename_path(store_.layers(), scratch_ / "elsewhere");
  fs::create_directory_symlink(scratch_ / "elsewhere", store_.layers());
  Store::open(store_.root());
  fs::copy(store_.root(), scratch_ / "copy", fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  expect_error(ErrorCode::kFailed, "layers is a link out of a copied",
               [&] { Store::open(scratch_ / "copy"); });
}

TEST_F(StoreSafety, ALayerIsReadAgainOnlyAfterAWriteOrWhenFsckHasFoundItDamaged) {
  add_image("sound");
  const Digest digest = sha256("sound");
  overwrite(layer_of("sound"), "decay", 0s);
  verify_layers(store_, {&digest, 1});
  overwrite(layer_of("sound"), "sound", -10s);
  verify_layers(store_, {&digest, 1});
  overwrite(layer_of("sound"), "decay", 0s);
  EXPECT_EQ(check(store_, {}, no_progress()).problems.size(), 1U);
  expect_error(ErrorCode::kDamaged, "does not match its digest", [&] {
    verify_layers(store_, {&digest, 1});
  });
}

TEST_F(StoreSafety, ADamagedLayerIsNotBuiltOnAndMakingItAgainMendsIt) {
  add_image("sound");
  overwrite(layer_of("sound"), "wrong", 1s);
  Workspace workspace(store_);
  EXPECT_FALSE(workspace.lease_layer(sha256("sound")));
  expect_error(ErrorCode::kDamaged, "does not match its digest", [&] {
    workspace.publish_record({.disk = {{sha256("sound"), 5}}});
  });
  add_image("sound");
  EXPECT_EQ(read_file(layer_of("sound")), "sound");
}

TEST_F(StoreSafety, ARecordThatHasChangedIsNotUsed) {
  const RecordId id = add_image("a");
  Record record = resolve(store_, id.hex()).record;
  record.defaults.user = "other";
  write_file_atomically(*find_record_file(store_, id), encode_record(record));
  expect_error(ErrorCode::kDamaged, "does not match its ID", [&] { resolve(store_, id.hex()); });
}

TEST_F(StoreSafety, AVolumeWhoseRecordIsCutShortLosesNoLayerAndTheRestIsCollected) {
  {
    Workspace workspace(store_);
    ASSERT_TRUE(add_volume(store_, {.name = "data", .layers = {add_layer(workspace, "precious")}}));
  }
  const RecordId unused = add_image("unused");
  fs::resize_file(volume_folder(store_, "data") / kVolumeFile, 20);
  EXPECT_EQ(collect(store_, {.older_than = 0s}).illegible.size(), 1U);
  EXPECT_FALSE(has(unused));
  apply_removals(store_, {{.id = add_image("removed")}});
  EXPECT_TRUE(path_exists(layer_of("precious")));
}

TEST_F(StoreSafety, ADamagedNameHidesNoOtherAndCostsNoRecord) {
  const RecordId id = add_image("a");
  set_name(store_, "sound", add_image("b"));
  write_file_atomically(store_.names() / "damaged", "garbage");
  EXPECT_EQ(list_names(store_).size(), 1U);
  EXPECT_EQ(collect(store_, {.older_than = 0s}).damaged_names.size(), 1U);
  EXPECT_TRUE(has(id));

  set_name(store_, "other", id);
  apply_removals(store_, {{.id = id, .names = {"other"}}});
  EXPECT_FALSE(find_name(store_, "other"));
  EXPECT_TRUE(has(id));
}

TEST_F(StoreSafety, WhatWasMadeByHandIsSparedForTwoWeeksUnlessToldOtherwise) {
  const std::vector by_hand{add_snapshot("saved"), add_image("recovered", ""), add_snapshot("saved too")};
  const std::vector others{add_image("pulled"), add_snapshot("built"),
                           add_snapshot("forked", "0123/capture")};
  make_directories(store_.cache() / "steps");
  write_file_atomically(store_.cache() / "steps/key", others[1].hex() + "\n1\n");
  for (const auto& ids : {by_hand, others}) {
    for (const RecordId& id : ids) set_idle(id, 13 * 24h);
  }
  set_idle(by_hand[2], 15 * 24h);
  collect(store_, {});
  collect(store_, {.max_size_bytes = 0});
  EXPECT_TRUE(has(by_hand[0]) && has(by_hand[1]));
  EXPECT_FALSE(has(by_hand[2]) || has(others[0]) || has(others[1]) || has(others[2]));
  collect(store_, {.older_than = 1h});
  EXPECT_FALSE(has(by_hand[0]) || has(by_hand[1]));
}

TEST_F(StoreSafety, TheTimeForWhichARecordIsSparedBeginsWhenItsNameMovesAway) {
  const RecordId old = add_snapshot("old");
  set_name(store_, "ready", old);
  set_idle(old, 100 * 24h);
  set_name(store_, "ready", add_snapshot("new"));
  collect(store_, {});
  EXPECT_TRUE(has(old));
}

TEST_F(StoreSafety, MovingANameByHandKeepsEveryVersion) {
  const std::vector ids{add_image("0"), add_image("1"), add_image("2"), add_image("3")};
  const auto versions = [&] {
    std::vector<RecordId> found{find_name(store_, "t").value()};
    while (const auto id = find_name(store_, fmt::format("t~{}", found.size()))) found.push_back(*id);
    return found;
  };
  for (const size_t i : {0U, 1U, 2U}) publish_version(store_, "t", ids[i], 3);
  roll_back(store_, "t", false);
  set_name(store_, "t", ids[2]);
  EXPECT_THAT(versions(), testing::ElementsAre(ids[2], ids[1], ids[0]));
  set_name(store_, "t", ids[0]);
  EXPECT_THAT(versions(), testing::ElementsAre(ids[0], ids[2], ids[1]));
  set_name(store_, "t", ids[3]);
  EXPECT_THAT(versions(), testing::ElementsAre(ids[3], ids[0], ids[2], ids[1]));
  for (int i = 4; i < 14; ++i) set_name(store_, "t", add_image(std::to_string(i)));
  EXPECT_EQ(versions().size(), 11U);

  for (const RecordId& id : ids) set_name(store_, "plain", id);
  EXPECT_FALSE(find_name(store_, "plain~1"));
}

TEST_F(StoreSafety, ANameThatIsGoneIsNeverTheStartOfAnId) {
  const RecordId id = add_image("a");
  const RecordId other = add_image("b");
  const auto start = [&](size_t digits) { return id.hex().substr(0, digits); };
  set_name(store_, start(4), other);
  remove_name(store_, start(4));
  // As an older aenv gave it.
  write_file_atomically(store_.names() / start(5), other.hex());
  remove_name(store_, start(5));
  remember_source(store_, start(6), sha256("a record that has been collected"));
  for (const size_t digits : {4U, 5U, 6U}) {
    EXPECT_FALSE(try_resolve(store_, start(digits)));
    EXPECT_EQ(try_resolve(store_, "sha256:" + start(digits)), id);
  }
  EXPECT_EQ(try_resolve(store_, start(7)), id);
}

TEST_F(StoreSafety, OneIndexFindsEveryImageAndSnapshotByTheStartOfItsId) {
  std::vector<RecordId> ids;
  for (int i = 0; i < 20; ++i)
    ids.push_back(i % 2 == 0 ? add_image(std::to_string(i)) : add_snapshot(std::to_string(i)));
  IdIndex index(store_);
  for (const RecordId& id : ids) {
    EXPECT_EQ(try_resolve(store_, id.short_hex(), index), id);
    const auto begins_alike = [&](const RecordId& other) { return other.hex()[0] == id.hex()[0]; };
    EXPECT_EQ(std::ssize(index.with_prefix(id.hex().substr(0, 1))), std::ranges::count_if(ids, begins_alike));
  }
  EXPECT_FALSE(try_resolve(store_, "0123456789ab", index));
}

}  // namespace
}  // namespace aenv::store
