// Nothing that a guest does may make its disk take more of the host than a small multiple of its size.

#include <set>

#include "storage/block/growth_limit.h"
#include "storage/layer/index_log.h"
#include "unit/block/support.h"

namespace aenv::block {
namespace {

using namespace test;
using layer::kPageBytes;
using layer::kSectorBytes;
using layer::Sector;

class Growth : public WritableDisk {
 protected:
  // Lengths count, not blocks: a sealed upper is hashed and pushed whole, holes included.
  void assert_bounded() const {
    ASSERT_LE(size_of(scratch_ / "upper/0.data"), 2 * model_.size() + 2 * kMiB + 2 * kPageBytes);
    ASSERT_LE(size_of(scratch_ / "upper/0.index"), model_.size() / 8 + 300 * kKiB);
  }
};

class SeededGrowth : public Growth, public ::testing::WithParamInterface<uint64_t> {
 protected:
  static size_t hash_of(const Bytes& disk, uint64_t offset) {
    return std::hash<std::string_view>()(as_text(ByteView(disk).subspan(offset, kSectorBytes)));
  }
  void note(Dice::Range range) {
    for (uint64_t at = range.offset; at < range.offset + range.length; at += kSectorBytes)
      allowed_[at / kSectorBytes].insert(hash_of(model_, at));
  }
  void forget_history() {
    allowed_.assign(model_.size() / kSectorBytes, {});
    note({0, model_.size()});
  }

  // For each sector, what it held at the last flush and after each later change.
  std::vector<std::set<size_t>> allowed_;
};

// Each seed has its own mix of sizes, of discards and of flushes, which may be none at all.
TEST_P(SeededGrowth, AnyPatternStaysBoundedAndSurvivesCrashesAndPowerCuts) {
  dice_ = Dice(GetParam());
  start_empty(256 * kKiB);
  const uint64_t unit = GetParam() % 2 == 0 ? kSectorBytes : kPageBytes;
  const uint64_t flush_interval = GetParam() % 3 == 0 ? UINT64_MAX : 100 + dice_.below(2000);
  const uint64_t longest = unit * (1 + dice_.below(7));
  forget_history();
  for (uint64_t step = 1; step <= 12'000; ++step) {
    Dice::Range range = dice_.range(model_.size(), unit);
    range.length = std::min(range.length, longest);
    write(range.offset, range.length);
    note(range);
    if (dice_.below(4) == 0) range = dice_.range(model_.size(), kSectorBytes);
    zero(range.offset, range.length);
    note(range);
    if (step % flush_interval == 0) {
      disk_->flush();
      forget_history();
    }
    if (step % 1500 != 0) continue;
    ASSERT_NO_FATAL_FAILURE(assert_bounded()) << step;
    if (dice_.below(3) == 0) open();
    ASSERT_TRUE(reads_as(*disk_, model_)) << step;
    const Bytes left = after_power_cut();
    for (uint64_t at = 0; at < left.size(); at += kSectorBytes)
      ASSERT_TRUE(allowed_[at / kSectorBytes].contains(hash_of(left, at))) << step << " " << at;
  }
  restack();
  EXPECT_TRUE(reads_as(layer::Stack::open(layers_), model_));
}

INSTANTIATE_TEST_SUITE_P(Seeds, SeededGrowth, ::testing::Range<uint64_t>(0, 6));

TEST_F(Growth, ScatteredSectorsCostAtMostOneExtentForEachFurtherPage) {
  start_empty(48 * kMiB + kSectorBytes);
  write(47 * kMiB, kMiB + kSectorBytes);
  for (uint64_t at = 0; at < model_.size(); at += 2 * kSectorBytes) zero(at, kSectorBytes);
  write(47 * kMiB + 700, 9000);
  restack();
  const layer::Stack stack = layer::Stack::open(layers_);
  EXPECT_LE(stack.extents().size(), 32'768 + 16 * kMiB / kPageBytes + 8);
  EXPECT_TRUE(reads_as(stack, model_));
}

// Earlier releases never reused a part of a page, and never shortened the log.
TEST_F(Growth, AnUpperThatIsAlreadyOvergrownOpensAndGrowsNoFurther) {
  disk_->close();
  constexpr uint64_t kEntries = 20'000;
  {
    auto log = layer::IndexLog::open(scratch_ / "upper/0.index", O_RDWR).value();
    for (uint64_t i = 0; i < kEntries; ++i)
      log.append({Sector(1), Sector(1), layer::kFirstDataSector + Sector(i)});
    const Bytes last = dice_.bytes(kSectorBytes);
    pwrite_all(open_file(scratch_ / "upper/0.data", O_WRONLY).get(), last,
               layer::kHeaderBytes + (kEntries - 1) * kSectorBytes, "the data file");
    put(model_, kSectorBytes, last);
  }
  const uint64_t before_bytes = size_of(scratch_ / "upper/0.data");
  open();
  ASSERT_TRUE(reads_as(*disk_, model_));
  change(200);
  EXPECT_EQ(size_of(scratch_ / "upper/0.data"), before_bytes);
  EXPECT_LT(size_of(scratch_ / "upper/0.index"), 64 * kKiB);
  disk_->flush();
  EXPECT_TRUE(after_power_cut() == model_);
}

TEST_F(Growth, ACrashWhileTheLogIsReplacedLeavesNothingBehind) {
  change(20);
  write_file_atomically(scratch_ / "upper/.0.index.new", "half a log", Durability::kCrash);
  open();
  EXPECT_TRUE(reads_as(*disk_, model_));
  EXPECT_FALSE(path_exists(scratch_ / "upper/.0.index.new"));
}

class Reserve : public ::testing::Test {
 protected:
  struct Guest {
    GrowthLimit limit;
    uint64_t held_bytes = 0;
  };

  bool grow(Guest& guest, uint64_t size_bytes) {
    try {
      guest.limit.take(guest.held_bytes, size_bytes, [&] { return space_; });
    } catch (const Error& error) {
      EXPECT_EQ(error.error_number(), ENOSPC);
      return false;
    }
    guest.held_bytes += size_bytes;
    space_.free_bytes -= size_bytes;
    return true;
  }
  void fill(Guest& guest) {
    while (grow(guest, 64 * kKiB)) {
    }
  }

  // The reserve is 102 MiB.
  DiskSpace space_{.total_bytes = kGiB, .free_bytes = kGiB};
};

TEST_F(Reserve, TheDiskThatGrowsIsStoppedAndOthersStillWrite) {
  Guest greedy;
  Guest large;
  Guest modest;
  ASSERT_TRUE(grow(large, 200 * kMiB));
  fill(greedy);
  EXPECT_GT(space_.free_bytes, 90 * kMiB);
  EXPECT_LT(space_.free_bytes, 103 * kMiB);
  EXPECT_TRUE(grow(large, kMiB));
  fill(modest);
  EXPECT_GT(modest.held_bytes, 20 * kMiB);
  EXPECT_GT(space_.free_bytes, 60 * kMiB);
  EXPECT_FALSE(grow(greedy, 64 * kKiB));
  EXPECT_TRUE(grow(greedy, 0));

  greedy.limit.give_back(4 * kMiB);
  EXPECT_TRUE(grow(greedy, 64 * kKiB));
  space_.free_bytes = kGiB;
  EXPECT_TRUE(grow(greedy, 500 * kMiB));
}

TEST_F(Reserve, ManyGreedyDisksStillLeaveRoom) {
  for (int i = 0; i < 20; ++i) {
    Guest greedy;
    fill(greedy);
  }
  EXPECT_GT(space_.free_bytes, 16 * kMiB);
}

TEST_F(Reserve, OfZeroLetsADiskTakeAll) {
  Guest greedy{GrowthLimit(DiskReserve::parse("0"))};
  fill(greedy);
  EXPECT_EQ(space_.free_bytes, 0U);
}

}  // namespace
}  // namespace aenv::block
