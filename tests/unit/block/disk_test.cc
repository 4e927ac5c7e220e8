#include "storage/block/disk.h"

#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "storage/block/engine.h"
#include "storage/layer/merge.h"
#include "unit/block/support.h"

namespace aenv::block {
namespace {

using namespace test;
namespace fs = std::filesystem;

TEST_F(WritableDisk, ReadsAsAByteArrayThroughRestacksRebasesAndCrashes) {
  for (int step = 0; step < 250; ++step) {
    change(static_cast<int>(dice_.below(12)));
    const uint64_t choice = dice_.below(12);
    if (choice < 2) {
      const Bytes at_cut = model_;
      restack([&](bool) {
        change(3);
        EXPECT_TRUE(reads_as(*disk_, model_));
      });
      ASSERT_TRUE(reads_as(layer::Stack::open(layers_), at_cut)) << step;
    } else if (choice < 4) {
      open();
    } else if (choice < 6) {
      disk_->flush();
    } else if (choice == 6 && layers_.size() > 3) {
      const Path merged = next_layer();
      layer::merge(layer::Stack::open({layers_.begin() + 1, layers_.end()}),
                   open_file(merged, O_WRONLY | O_CREAT).get(), merged);
      layers_ = {layers_[0], merged};
      disk_->rebase(layers_, stacks_);
    }
    ASSERT_TRUE(reads_as(*disk_, model_)) << step;
    ASSERT_EQ(disk_->layer_paths().size(), layers_.size());
  }
}

TEST_F(WritableDisk, NeedsNothingButItsFolder) {
  change(20);
  restack();
  change(20);
  disk_->close();
  for (const Path& layer : std::exchange(layers_, {})) remove_tree(layer);
  rename_path(scratch_ / "upper", scratch_ / "moved");
  open("moved");
  EXPECT_TRUE(reads_as(*disk_, model_));
}

TEST_F(WritableDisk, SealsInPlaceAndOnlyWhatWasWritten) {
  EXPECT_FALSE(disk_->restack(scratch_ / "nothing", [](bool) {}));
  EXPECT_FALSE(path_exists(scratch_ / "nothing"));
  write(0, 8192);
  const ino_t upper = status_of("upper/0.data").st_ino;
  restack();
  EXPECT_EQ(status_of("sealed-1").st_ino, upper);
  EXPECT_EQ(layer::Layer::open(layers_.back()).data_bytes(), 8192U);
}

TEST_F(WritableDisk, APowerCutThatKeepsEntriesAndLosesDataShowsWhatWasFlushed) {
  for (int round = 0; round < 8; ++round) {
    change(20);
    if (round % 2 == 1) restack();
    change(5);
    disk_->flush();
    const Bytes flushed = model_;
    copy_folder("cut");
    change(20);
    disk_->close();
    for (const std::string& name : list_directory(scratch_ / "upper")) {
      if (!name.ends_with(".data")) continue;
      fs::copy_file(scratch_ / "cut" / name, scratch_ / "upper" / name, fs::copy_options::overwrite_existing);
    }
    reboot("upper");
    open();
    model_ = flushed;
    ASSERT_TRUE(reads_as(*disk_, model_)) << round;
  }
}

TEST_F(WritableDisk, APowerCutThatKeepsDataAndLosesEntriesMixesNoSectors) {
  for (uint64_t page = 0; page < 64; ++page) write(page * 4096, 4096);
  disk_->flush();
  const Bytes flushed = model_;
  disk_->zero(0, 32 * 4096);
  write(512 * kKiB, 32 * 4096);
  reboot("upper");
  open();
  Bytes expected = flushed;
  put(expected, 0, Bytes(32 * 4096));
  Bytes got(model_.size());
  disk_->read(0, got);
  EXPECT_TRUE(as_text(got) == as_text(expected) || as_text(got) == as_text(flushed));
}

TEST_F(WritableDisk, APowerCutDuringARestackKeepsFlushedWritesAndLeavesTheLayerAlone) {
  change(20);
  disk_->flush();
  const Bytes flushed = model_;
  write(0, kMiB / 2);
  const Bytes written = model_;
  restack([&](bool) { copy_folder("cut"); });
  // The layer reached the disk and has been published; the next generation's files did not.
  remove_tree(scratch_ / "cut/0.data");
  fs::create_hard_link(layers_.back(), scratch_ / "cut/0.data");
  remove_tree(scratch_ / "cut/1.data");
  remove_tree(scratch_ / "cut/1.index");
  reboot("cut");
  const std::string published = read_file(layers_.back());

  open("cut");
  for (uint64_t at = 0; at < kMiB; at += 512) {
    ASSERT_TRUE(reads_as(*disk_, flushed, at, 512) || reads_as(*disk_, written, at, 512)) << at;
  }
  change(20);
  EXPECT_TRUE(read_file(layers_.back()) == published);
}

TEST_F(WritableDisk, ARestackThatACrashInterruptedIsCompletedByAskingAgain) {
  change(20);
  const Bytes at_cut = model_;
  const Path layer = next_layer();
  EXPECT_THROW(disk_->restack(layer, [](bool) { fail(ErrorCode::kFailed, "killed"); }), Error);
  change(20);
  open();
  EXPECT_TRUE(disk_->restack(layer, [](bool) {}));
  layers_.push_back(layer);
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), at_cut));
  EXPECT_TRUE(reads_as(*disk_, model_));
}

TEST_F(WritableDisk, ARefusedRestackChangesNothing) {
  change(20);
  expect_error(ErrorCode::kFailed, "File exists", [&] { disk_->restack(scratch_ / "base", [](bool) {}); });
  restack();
  EXPECT_EQ(layers_.size(), 2U);
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), model_));
}

TEST_F(WritableDisk, IgnoresATornLastEntryAndRefusesOneThatPointsNowhere) {
  write(0, 4096);
  const Bytes before = model_;
  write(8192, 4096);
  fs::resize_file(scratch_ / "upper/0.index", 4096 + 16 + 9);
  open();
  model_ = before;
  change(10);
  open();
  ASSERT_TRUE(reads_as(*disk_, model_));
  fs::resize_file(scratch_ / "upper/0.data", 4096);
  expect_error(ErrorCode::kDamaged, "outside the data file", [&] { open(); });
}

TEST_F(WritableDisk, NeverWipesAFolderThatHoldsAnything) {
  change(5);
  disk_->flush();
  remove_tree(scratch_ / "upper/disk.json");
  expect_error(ErrorCode::kDamaged, "disk.json is missing", [&] { open(); });
  make_directories(scratch_ / "mine");
  write_file_atomically(scratch_ / "mine/notes", "x", Durability::kCrash);
  expect_error(ErrorCode::kUsage, "other files, such as notes", [&] { open("mine"); });
}

TEST_F(WritableDisk, RewritingAndDiscardingTakeNoMoreSpace) {
  constexpr uint64_t kPart = 128 * kKiB;
  for (uint64_t round = 0; round < 40; ++round) {
    write(round % 8 * kPart, kPart);
    write(round % 8 * kPart, kPart);
    disk_->zero((round + 7) % 8 * kPart, kPart);
    put(model_, (round + 7) % 8 * kPart, Bytes(kPart));
    disk_->flush();
  }
  EXPECT_TRUE(reads_as(*disk_, model_));
  EXPECT_LE(static_cast<uint64_t>(status_of("upper/0.data").st_size), 2 * kPart + 4096);
}

TEST_F(WritableDisk, AFullDiskFailsTheWriteAndNothingElse) {
  write(0, 64 * kKiB);
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight{100 * kKiB, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const int error = disk_->attempt([&] { write(512 * kKiB, 64 * kKiB); });
  const int overwrite_error = disk_->attempt([&] { write(0, 4096); });
  ::setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_EQ(error, ENOSPC);
  EXPECT_EQ(overwrite_error, 0);
  EXPECT_TRUE(reads_as(*disk_, model_));
  restack();
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), model_));
}

TEST_F(WritableDisk, GrowsAndKeepsItsSize) {
  expect_error(ErrorCode::kUsage, "cannot shrink", [&] { disk_->resize(4096); });
  disk_->resize(2 * kMiB);
  model_.resize(2 * kMiB);
  write(kMiB + 512, 4096);
  open();
  restack();
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), model_));
}

TEST_F(WritableDisk, AFlushDuringARestackCoversTheUpperThatWasCutOff) {
  // The restack fails, since its layer would otherwise be synced in the background.
  write(0, 64 * kKiB);
  const auto flush_and_fail = [&](bool) {
    write(512 * kKiB, 4096);
    EXPECT_FALSE(after_power_cut() == model_);
    disk_->flush();
    EXPECT_TRUE(after_power_cut() == model_);
    fail(ErrorCode::kFailed, "the snapshot failed");
  };
  EXPECT_THROW(restack(flush_and_fail), Error);
  write(128 * kKiB, 4096);
  disk_->flush();
  EXPECT_TRUE(after_power_cut() == model_);
}

TEST_F(WritableDisk, ATrimDropsOldDataAtAnyDepthAndSparesWhatWasWrittenSinceItBegan) {
  write(0, 64 * kKiB);
  restack();
  write(64 * kKiB, 64 * kKiB);
  const std::vector<layer::ByteRange> unused{{32 * kKiB, 64 * kKiB}};
  expect_error(ErrorCode::kRetry, "cut short", [&] { disk_->trim(unused); });
  disk_->begin_trim();
  put(model_, 32 * kKiB, Bytes(64 * kKiB));
  write(40 * kKiB, 4096);
  write(80 * kKiB, 4096);
  EXPECT_TRUE(disk_->needs_trim(unused));
  disk_->trim(unused);
  EXPECT_FALSE(disk_->needs_trim(unused));
  EXPECT_TRUE(reads_as(*disk_, model_));
  expect_error(ErrorCode::kUsage, "do not fit", [&] { disk_->trim({{0, 2 * kMiB}}); });
  restack();
  expect_error(ErrorCode::kRetry, "cut short", [&] { disk_->trim(unused); });
}

TEST_F(WritableDisk, EachRestackUnderLoadCutsAtOneInstant) {
  constexpr uint64_t kPages = 64;
  disk_->zero(0, kMiB);
  std::atomic<uint64_t> written = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    Bytes page(4096);
    for (uint64_t serial = 1; !stop.stop_requested(); written = serial++) {
      store_le(page.data(), serial);
      disk_->write(serial % kPages * 4096, page);
      if (serial % 500 == 0) disk_->flush();
    }
  });
  for (int round = 0; round < 20; ++round) {
    for (const uint64_t goal = written + kPages; written < goal;) std::this_thread::yield();
    restack();
    Bytes disk(kPages * 4096);
    layer::Stack::open(layers_).read(0, disk);
    std::vector<uint64_t> serials;
    for (uint64_t page = 0; page < kPages; ++page) serials.push_back(load_le<uint64_t>(&disk[page * 4096]));
    const auto range = std::minmax_element(serials.begin(), serials.end());
    ASSERT_EQ(*range.second - *range.first, kPages - 1);
  }
}

TEST_F(WritableDisk, TheEngineKeepsManyReadsInFlightAndReportsAShortFile) {
  change(30);
  Engine engine;
  Bytes got(model_.size());
  std::vector<int> errors;
  const auto read_all = [&] {
    errors.clear();
    for (uint64_t at = 0; at < got.size(); at += 2048) {
      engine.read(disk_, at, MutableBytes(got).subspan(at, 2048),
                  [&](int error) { errors.push_back(error); });
    }
    engine.finish_all();
  };
  read_all();
  EXPECT_EQ(errors, std::vector<int>(512, 0));
  EXPECT_TRUE(as_text(got) == as_text(model_));

  fs::resize_file(scratch_ / "base", 4096);
  read_all();
  EXPECT_THAT(errors, ::testing::Contains(EIO));
  EXPECT_FALSE(engine.read_cached(*disk_, 0, got));
}

TEST_F(WritableDisk, OnOverlayfsTheServingThreadReadsOnlyWhatIsCached) {
  for (const char* folder : {"lower", "top", "scratch", "merged"}) make_directories(scratch_ / folder);
  fs::copy_file(scratch_ / "base", scratch_ / "lower/base");
  sync_path(scratch_ / "lower/base");
  const UniqueFd folder = open_file(scratch_.path(), O_PATH);
  const std::string options =
      fmt::format("lowerdir={0}/lower,upperdir={0}/top,workdir={0}/scratch", fd_path(folder.get()));
  if (::mount("overlay", (scratch_ / "merged").c_str(), "overlay", 0, options.c_str()) != 0)
    GTEST_SKIP() << "this user cannot mount overlayfs here";
  const ScopeExit unmount([&] { ::umount2((scratch_ / "merged").c_str(), MNT_DETACH); });
  Disk disk(stacks_.open({scratch_ / "merged/base"}), no_progress());
  const ScopeExit close([&] { disk.close(); });
  Engine engine;
  Bytes got(model_.size());
  ::posix_fadvise(open_file(scratch_ / "lower/base", O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED);
  EXPECT_FALSE(engine.read_cached(disk, 0, got));
  disk.read(0, got);
  EXPECT_TRUE(engine.read_cached(disk, 0, got));
  EXPECT_TRUE(as_text(got) == as_text(model_));
}

}  // namespace
}  // namespace aenv::block
