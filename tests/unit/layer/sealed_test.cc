#include "base/sha256.h"
#include "base/text.h"
#include "storage/layer/discard.h"
#include "storage/layer/merge.h"
#include "unit/layer/support.h"

namespace aenv::layer::test {
namespace {

TEST(Discard, ZeroesTheUnusedDataOfOneLayerAndLeavesAllElse) {
  const Scratch scratch;
  Dice dice(1);
  Bytes model(4 * kMiB);
  const Path base = write_random_layer(scratch / "base", model, dice, 300);
  const Layer top = Layer::open(write_random_layer(scratch / "top", model, dice, 300));
  std::vector<ByteRange> unused;
  for (int i = 0; i < 100; ++i) {
    const auto range = dice.range(model.size(), kSectorBytes);
    unused.push_back({range.offset, range.length});
  }
  const Bytes before = model;
  const std::vector<ByteRange> sorted = coalesce(unused);
  for (const Extent& extent : Stack({top}).extents()) {
    for (const ByteRange& part : intersect(sorted, {extent.offset.bytes(), extent.length.bytes()}))
      put(model, part.offset_bytes, Bytes(part.length_bytes));
  }
  ASSERT_NE(model, before);
  copy_discarding(top, unused, open_file(scratch / "trimmed", O_WRONLY | O_CREAT).get(), "trimmed");
  EXPECT_TRUE(reads_as(Stack::open({base, scratch / "trimmed"}), model));
}

TEST(Stack, ReadsAsAByteArrayAtAnyDepthAndAlignment) {
  for (uint64_t seed = 1; seed <= 12; ++seed) {
    SCOPED_TRACE(seed);
    const Scratch scratch;
    Dice dice(seed);
    Bytes model(512 * kKiB);
    std::vector<Path> paths;
    Stack grown;
    for (uint64_t i = 0; i < seed; ++i) {
      paths.push_back(write_random_layer(scratch / std::to_string(i), model, dice, int(dice.below(30))));
      grown = grown.with(Layer::open(paths.back()));
    }
    const Stack stack = Stack::open(paths);
    ASSERT_TRUE(reads_as(stack, model));
    ASSERT_TRUE(reads_as(grown, model));
    for (int i = 0; i < 200; ++i) {
      const auto range = dice.range(model.size(), 1);
      ASSERT_TRUE(reads_as(stack, model, range.offset, range.length));
    }

    const auto kept = static_cast<ptrdiff_t>(dice.below(seed));
    merge(Stack::open({paths.begin() + kept, paths.end()}),
          open_file(scratch / "merged", O_WRONLY | O_CREAT).get(), "merged");
    paths.resize(kept);
    paths.push_back(scratch / "merged");
    ASSERT_TRUE(reads_as(Stack::open(paths), model));
  }
}

TEST(Stack, RefusesReadsPastItsEndAndTooManyLayers) {
  const Scratch scratch;
  Dice dice(1);
  Bytes model(64 * kKiB);
  const Path path = write_random_layer(scratch / "a", model, dice, 3);
  Bytes two(2);
  expect_error(ErrorCode::kUsage, "do not fit", [&] { Stack::open({path}).read(model.size() - 1, two); });
  expect_error(ErrorCode::kUsage, "do not fit", [&] { Stack::open({path}).read(UINT64_MAX, two); });
  EXPECT_TRUE(reads_as(Stack::open(std::vector<Path>(255, path)), model));
  expect_error(ErrorCode::kDamaged, "limit of 255", [&] { Stack::open(std::vector<Path>(256, path)); });
  EXPECT_EQ(Stack::open({}).size_bytes(), 0U);
}

TEST(Stack, ReadsUpstreamsRawLayersToTheirHashes) {
  const Path golden = "../shared/golden";
  if (!path_exists(golden)) GTEST_SKIP() << golden << " is absent";
  const std::string table = read_file(golden / "expected.tsv");
  int checked = 0;
  for (const std::string_view line : split(trim(table), '\n')) {
    const auto fields = split(line, '\t');
    std::vector<Path> paths;
    for (const std::string_view name : split(fields[1], ' ')) paths.push_back(golden / name);
    if (std::any_of(paths.begin(), paths.end(), [](const Path& p) { return p.extension() != ".lsmt"; }))
      continue;
    const Stack stack = Stack::open(paths);
    Bytes disk(stack.size_bytes());
    stack.read(0, disk);
    EXPECT_EQ(sha256(as_text(disk)).hex(), fields[2]) << fields[0];
    ++checked;
  }
  EXPECT_GE(checked, 6);
}

TEST(LayerWriter, ReadsBackOverItsBaseAndShowsEveryByteToTheCallback) {
  const Scratch scratch;
  Dice dice(7);
  Bytes model(kMiB);
  const Stack base = Stack::open({write_random_layer(scratch / "base", model, dice, 50)});
  const UniqueFd fd = open_file(scratch / "top", O_RDWR | O_CREAT);
  std::string seen;
  LayerWriter writer(fd.get(), "top", {.on_bytes = [&](ByteView bytes) { seen += as_text(bytes); }});
  Bytes got(model.size());
  for (int step = 0; step < 100; ++step) {
    const auto range = dice.range(model.size(), kSectorBytes);
    Bytes data = dice.bytes(range.length);
    std::memset(data.data(), 0, dice.below(data.size()));
    writer.write_sparse(range.offset, data);
    put(model, range.offset, data);
    writer.read(0, got, &base);
    ASSERT_EQ(as_text(got).compare(as_text(model)), 0) << step;
  }
  writer.seal();
  EXPECT_TRUE(seen == read_file(scratch / "top"));
  EXPECT_TRUE(reads_as(base.with(Layer::open(scratch / "top")), model));
}

TEST(LayerWriter, KeepsPagesAlignedAndSplitsLongRunsFarIntoTheDisk) {
  const Scratch scratch;
  const uint64_t far = 5 * kGiB * 1024;
  const Bytes data = Dice(3).bytes(9 * kMiB);
  const UniqueFd fd = open_file(scratch / "a", O_WRONLY | O_CREAT);
  LayerWriter writer(fd.get(), "a", {.virtual_size_bytes = 2 * far});
  writer.write(0, Bytes(512));
  writer.write(far, data);
  writer.zero(kGiB, 20 * kMiB);
  writer.seal();

  const Stack stack = Stack::open({scratch / "a"});
  EXPECT_EQ(stack.layers()[0].extents().size(), 1U + 3U + 2U);
  for (const Extent& extent : stack.layers()[0].extents()) {
    EXPECT_EQ(extent.file_offset.bytes() % kPageBytes, 0U);
  }
  Bytes got(data.size());
  stack.read(far, got);
  EXPECT_EQ(as_text(got).compare(as_text(data)), 0);
}

class DamagedLayer : public ::testing::Test {
 protected:
  static constexpr uint64_t kIndexAt = 3 * 4096;
  static constexpr uint64_t kTrailerAt = 4 * 4096;

  void SetUp() override {
    LayerWriter writer(fd_.get(), "a", {.virtual_size_bytes = kMiB});
    writer.write(0, Bytes(4096));
    writer.write(8192, Bytes(4096));
    writer.seal();
    ASSERT_EQ(Layer::open(scratch_ / "a").extents().size(), 2U);
  }
  void poke(uint64_t offset, uint64_t value) {
    std::array<std::byte, 8> bytes{};
    store_le(bytes.data(), value);
    pwrite_all(fd_.get(), bytes, offset, "a");
  }
  void cut(off_t size) { ASSERT_EQ(::ftruncate(fd_.get(), size), 0); }
  void expect_refusal(const std::string& words) {
    expect_error(ErrorCode::kDamaged, words, [&] { Layer::open(scratch_ / "a"); });
  }

  Scratch scratch_;
  UniqueFd fd_ = open_file(scratch_ / "a", O_RDWR | O_CREAT);
};

TEST_F(DamagedLayer, WrongMagic) {
  poke(8, 0);
  expect_refusal("not an LSMT layer");
}

TEST_F(DamagedLayer, CutShort) {
  cut(kTrailerAt + 100);
  expect_refusal("cut short");
  cut(0);
  expect_refusal("only 0 bytes");
}

TEST_F(DamagedLayer, IndexOutsideTheFile) {
  poke(kTrailerAt + 40, 257);
  expect_refusal("between header and trailer");
  poke(kTrailerAt + 40, uint64_t{1} << 60);
  expect_refusal("the limit is");
}

TEST_F(DamagedLayer, OverlappingEntries) {
  poke(kIndexAt + 16, 7 | uint64_t{8} << 50);
  expect_refusal("entry 1 (disk offset 3584) is out of order");
}

TEST_F(DamagedLayer, EntryOutsideTheData) {
  poke(kIndexAt + 24, 17);
  expect_refusal("outside the layer's data");
  poke(kIndexAt + 24, 7);
  expect_refusal("outside the layer's data");
}

TEST_F(DamagedLayer, AFileCutAfterOpeningFailsTheRead) {
  const Stack stack = Stack::open({scratch_ / "a"});
  cut(8192);
  Bytes page(4096);
  EXPECT_THROW(stack.read(8192, page), Error);
}

}  // namespace
}  // namespace aenv::layer::test
