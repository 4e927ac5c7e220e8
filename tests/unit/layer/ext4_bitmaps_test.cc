#include "storage/layer/ext4_bitmaps.h"

#include <sstream>

#include "base/process.h"
#include "base/text.h"
#include "unit/layer/support.h"

namespace aenv::layer {
namespace {

using namespace test;

class Bitmaps : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!run("command -v mke2fs && command -v dumpe2fs")) GTEST_SKIP() << "this needs e2fsprogs";
  }

  // Leaves what the shell text printed in the file "output".
  [[nodiscard]] bool run(const std::string& script) const {
    Child shell(
        {.program = "/bin/sh",
         .arguments = {"-c", "PATH=$PATH:/usr/sbin:/sbin; cd \"$0\"; { " + script + "; } >output 2>&1",
                       scratch_.path()}});
    return shell.wait(Deadline::never()) == 0;
  }
  void format(const std::string& options) const {
    ASSERT_TRUE(run("rm -f disk; mke2fs -q -t ext4 -J size=4 -E lazy_journal_init " + options))
        << read_file(scratch_ / "output");
  }
  std::optional<Ext4Bitmaps> open() {
    disk_ = open_file(scratch_ / "disk", O_RDWR);
    return Ext4Bitmaps::open(
        [this](uint64_t offset, MutableBytes buffer) {
          pread_exact(disk_.get(), buffer, offset, "the disk");
        },
        size_of(scratch_ / "disk"));
  }

  // What dumpe2fs lists for the groups that have been used.
  [[nodiscard]] std::vector<ByteRange> listed_free(uint64_t block_bytes) const {
    EXPECT_TRUE(
        run("dumpe2fs disk 2>/dev/null | awk '/^Group /{ used = !/BLOCK_UNINIT/ } used && sub(/^  Free "
            "blocks:/, \"\")'"));
    std::vector<ByteRange> ranges;
    std::istringstream words(read_file(scratch_ / "output"));
    for (std::string word; words >> word;) {
      std::erase(word, ',');
      const uint64_t first = parse_unsigned(split(word, '-').front()).value();
      const uint64_t last = parse_unsigned(split(word, '-').back()).value();
      ranges.push_back({first * block_bytes, (last + 1 - first) * block_bytes});
    }
    return coalesce(ranges);
  }

  Scratch scratch_;
  UniqueFd disk_;
};

TEST_F(Bitmaps, AgreeWithDumpe2fsForEveryLayout) {
  for (const char* options : {"-b 4096 disk 300M", "-b 1024 -O ^64bit disk 70001K",
                              "-b 1024 -N 4096 -O meta_bg,^resize_inode,^metadata_csum,^uninit_bg disk 400M",
                              "-b 1024 -N 4096 -O meta_bg,^resize_inode,^sparse_super,^flex_bg disk 300M"}) {
    format(options);
    ASSERT_TRUE(
        run("for at in 5001 5003 6000 6063 6128 9000; do echo setb $at $((at % 70)); done |"
            " debugfs -w disk"));
    const auto bitmaps = open();
    ASSERT_TRUE(bitmaps) << options;
    EXPECT_TRUE(bitmaps->is_consistent() && !bitmaps->needs_replay());
    const std::vector<ByteRange> expected = listed_free(bitmaps->block_bytes());
    EXPECT_GT(expected.size(), 2U);
    EXPECT_EQ(bitmaps->free_ranges(), expected) << options;
  }
}

TEST_F(Bitmaps, AreNotReadWhereTheyMightMislead) {
  format("-b 4096 -O bigalloc disk 64M");
  EXPECT_FALSE(open());
  format("-b 4096 disk 64M");
  ASSERT_TRUE(run("debugfs -w -R 'ssv state 3' disk"));
  EXPECT_FALSE(open());
  format("-b 4096 disk 64M");
  std::filesystem::resize_file(scratch_ / "disk", 32 * kMiB);
  EXPECT_FALSE(open());
}

TEST_F(Bitmaps, OfADamagedFilesystemStayInsideItsDisk) {
  format("-b 1024 disk 16M");
  Dice dice(1);
  const UniqueFd file = open_file(scratch_ / "disk", O_RDWR);
  Bytes original(2048);
  pread_exact(file.get(), original, 1024, "the disk");
  for (int round = 0; round < 2000; ++round) {
    Bytes damaged = original;
    for (int i = 0; i < 4; ++i) damaged[dice.below(2) * 1024 + dice.below(344)] = dice.bytes(1)[0];
    pwrite_all(file.get(), damaged, 1024, "the disk");
    try {
      const auto bitmaps = open();
      const auto ranges = bitmaps ? bitmaps->free_ranges() : std::vector<ByteRange>();
      ASSERT_TRUE(ranges.empty() || ranges.back().end_bytes() <= 16 * kMiB) << round;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::HasSubstr("impossible block")) << round;
    }
  }
}

}  // namespace
}  // namespace aenv::layer
