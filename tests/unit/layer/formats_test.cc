#include "storage/layer/blob.h"
#include "storage/layer/compress.h"
#include "storage/layer/crc32c.h"
#include "storage/layer/import.h"
#include "storage/layer/tar_wrapper.h"
#include "storage/layer/unsealed.h"
#include "support.h"

namespace aenv::layer::test {
namespace {

std::shared_ptr<const FileSource> source_of(ByteView bytes) {
  return std::make_shared<FileSource>(make_memory_file("test", bytes), "blob");
}

Bytes contents_of(const ByteSource& source) {
  Bytes bytes(source.size_bytes());
  source.read(0, bytes);
  return bytes;
}

template <typename Write>
Bytes written_by(Write write) {
  UniqueFd fd = make_memory_file("output");
  write(fd.get());
  return contents_of(FileSource(std::move(fd), "output"));
}

Bytes compressed(const Bytes& contents, const CompressOptions& options = {}) {
  uint64_t size = 0;
  Bytes blob = written_by([&](int fd) { size = compress(*source_of(contents), fd, "output", options); });
  EXPECT_EQ(size, blob.size());
  return blob;
}

// Noise, with runs that compress.
Bytes mixed_bytes(Dice& dice, size_t count) {
  Bytes bytes = dice.bytes(count);
  for (size_t i = 0; i < count / (16 * kKiB); ++i) {
    const auto range = dice.range(count, 1);
    std::memset(&bytes[range.offset], static_cast<int>(i % 2), range.length);
  }
  return bytes;
}

TEST(Crc32c, HasTheCheckValues) {
  EXPECT_EQ(raw_crc32c(0, as_bytes("123456789")), 0x58E3FA20);
  EXPECT_EQ(zfile_block_crc(as_bytes("123456789")), 0x3C9BD4E0);
  EXPECT_EQ(~raw_crc32c(~0U, as_bytes("123456789")), 0xE3069283);
}

TEST(ByteRanges, CoalesceAndIntersect) {
  const std::vector<ByteRange> ranges = coalesce({{10, 5}, {0, 4}, {30, 0}, {4, 2}, {11, 1}, {14, 3}});
  EXPECT_EQ(ranges, (std::vector<ByteRange>{{0, 6}, {10, 7}}));
  EXPECT_EQ(intersect(ranges, {5, 7}), (std::vector<ByteRange>{{5, 1}, {10, 2}}));
  EXPECT_TRUE(intersect(ranges, {6, 4}).empty());
  EXPECT_TRUE(intersect(ranges, {3, 0}).empty());
}

TEST(ZFile, ReadsBackAnyRangeInEveryForm) {
  Dice dice(1);
  for (const size_t size : {size_t{1}, size_t{4096}, size_t{4097}, 2 * kMiB + 777}) {
    const Bytes contents = mixed_bytes(dice, size);
    for (const CompressOptions& options :
         {CompressOptions{}, CompressOptions{.compression = Compression::kLz4, .tar = true},
          CompressOptions{.block_bytes = 32 * kKiB, .tar = true}}) {
      const Blob blob = Blob::open(source_of(compressed(contents, options)));
      ASSERT_EQ(blob.tar_payload.has_value(), options.tar);
      blob.zfile->check_trailer();
      ASSERT_EQ(blob.contents->size_bytes(), size);
      EXPECT_TRUE(reads_as(*blob.contents, contents));
      for (int i = 0; i < 50; ++i) {
        const auto range = dice.range(size, 1);
        EXPECT_TRUE(reads_as(*blob.contents, contents, range.offset, range.length));
      }
      Bytes two(2);
      expect_error(ErrorCode::kDamaged, "past its end", [&] { blob.contents->read(size - 1, two); });
    }
  }
}

TEST(ZFile, AReadNeedsOnlyItsStoredRange) {
  Dice dice(2);
  const Bytes contents = mixed_bytes(dice, 100'000);
  Bytes stored = compressed(contents, {.tar = true});
  const Blob whole = Blob::open(source_of(stored));
  const ByteRange all = whole.stored_range({0, UINT64_MAX});
  const ByteRange needed = whole.stored_range({10'000, 20'000});
  EXPECT_LT(needed.length_bytes, 26'000U);
  std::fill(&stored[all.offset_bytes], &stored[needed.offset_bytes], std::byte{0});
  std::fill(&stored[needed.end_bytes()], &stored[all.end_bytes()], std::byte{0});
  EXPECT_TRUE(reads_as(*Blob::open(source_of(stored)).contents, contents, 10'000, 20'000));
}

// Readers keep a group's block offsets in 16 bits, and read through a buffer of 64 KiB.
TEST(ZFile, NoiseStaysWithinWhatOtherReadersTake) {
  const Bytes noise = Dice(3).bytes(128 * kKiB);
  for (const Compression compression : {Compression::kLz4, Compression::kZstd}) {
    for (const uint64_t block_bytes : {4 * kKiB, 8 * kKiB, 16 * kKiB, 32 * kKiB}) {
      const ZFileSource zfile(
          source_of(compressed(noise, {.compression = compression, .block_bytes = block_bytes})));
      EXPECT_LT(zfile.stored_range({0, 64 * kKiB - block_bytes}).length_bytes, 65535U);
      EXPECT_EQ(zfile.header().flags, 0x1BU);
    }
  }
  expect_error(ErrorCode::kUsage, "block size", [&] { compressed(noise, {.block_bytes = 64 * kKiB}); });
}

TEST(ZFile, AChangedOrMissingByteIsAlwaysNoticed) {
  const Bytes contents(9000, std::byte{7});
  const Bytes stored = compressed(contents, {.compression = Compression::kLz4});
  const auto check = [](const Bytes& bytes) {
    const ZFileSource zfile(source_of(bytes));
    contents_of(zfile);
    zfile.check_trailer();
  };
  for (size_t at = 0; at < stored.size(); ++at) {
    SCOPED_TRACE(at);
    Bytes changed = stored;
    changed[at] ^= std::byte{0x04};
    expect_error(ErrorCode::kDamaged, "blob: ", [&] { check(changed); });
    changed.assign(stored.data(), &stored[at]);
    expect_error(ErrorCode::kDamaged, "blob: ", [&] { check(changed); });
  }
}

TEST(ZFile, AHeaderThatLiesIsRefusedAtOnce) {
  const Bytes stored = compressed(Bytes(9000));
  const auto refused = [&](const std::string& words, auto change) {
    ZFileHeader header = ZFileSource(source_of(stored)).header();
    change(header);
    Bytes changed = stored;
    std::memcpy(changed.data(), header.encode().data(), ZFileHeader::kBytes);
    expect_error(ErrorCode::kDamaged, words, [&] { contents_of(ZFileSource(source_of(changed))); });
  };
  refused("block size of 0", [](ZFileHeader& header) { header.block_bytes = 0; });
  refused("neither LZ4 nor zstd", [](ZFileHeader& header) { header.compression = Compression{0}; });
  refused("cannot hold", [](ZFileHeader& header) { header.original_size_bytes = UINT64_MAX; });
  refused("past its end", [](ZFileHeader& header) { header.table_offset_bytes = UINT64_MAX - 3; });
  refused("past its end", [](ZFileHeader& header) {
    header.block_count = uint64_t{1} << 50;
    header.original_size_bytes = uint64_t{1} << 62;
  });
  refused("impossible length", [](ZFileHeader& header) { header.dictionary_bytes = 1; });
  refused("does not decode to 809 bytes", [](ZFileHeader& header) { ++header.original_size_bytes; });
}

TEST(TarWrapper, GivesSizesBeyondTheOctalField) {
  const Scratch scratch;
  for (const uint64_t size : {uint64_t{9}, uint64_t{10}, uint64_t{99}, 9 * kGiB}) {
    const UniqueFd fd = open_file(scratch / "tar", O_RDWR | O_CREAT | O_TRUNC);
    write_all(fd.get(), encode_tar_prefix(size), "tar");
    ASSERT_EQ(::ftruncate(fd.get(), static_cast<off_t>(sizeof(TarPrefix) + size)), 0);
    EXPECT_EQ(Blob::open(std::make_shared<FileSource>(scratch / "tar")).tar_payload, (ByteRange{1536, size}));
    ASSERT_EQ(::ftruncate(fd.get(), static_cast<off_t>(sizeof(TarPrefix) + size - 1)), 0);
    expect_error(ErrorCode::kDamaged, "cut short", [&] { open_source(scratch / "tar"); });
  }
}

TEST(Import, AnyDiskReadsBackOverAnyBaseAndExportsAgain) {
  const Scratch scratch;
  Dice dice(4);
  Stack stack;
  Bytes model;
  for (int round = 0; round < 30; ++round) {
    model.resize(64 * kKiB + dice.below(kMiB));
    for (int step = 0; step < 6; ++step) {
      const auto range = dice.range(model.size(), 1);
      put(model, range.offset, step % 2 == 0 ? dice.bytes(range.length) : Bytes(range.length));
    }
    const UniqueFd raw = open_file(scratch / "raw", O_RDWR | O_CREAT | O_TRUNC);
    ASSERT_EQ(::ftruncate(raw.get(), static_cast<off_t>(model.size())), 0);
    pwrite_sparse(raw.get(), model, 0, "raw");
    const auto import = [&] {
      return Layer::open(source_of(
          written_by([&](int fd) { import_raw(FileSource(scratch / "raw"), stack, fd, "layer"); })));
    };
    stack = stack.with(import());
    ASSERT_EQ(stack.size_bytes(), model.size());
    ASSERT_TRUE(reads_as(stack, model));
    EXPECT_TRUE(import().extents().empty());

    const auto range = dice.range(model.size(), 1);
    const Bytes part(&model[range.offset], &model[range.offset] + range.length);
    EXPECT_TRUE(written_by([&](int fd) {
                  export_sparse(stack, {range.offset, range.length}, fd, "x");
                }) == part);
    EXPECT_TRUE(written_by([&](int fd) {
                  export_stream(stack, {range.offset, range.length}, fd, "x");
                }) == part);
  }
}

TEST(Unsealed, ASparseUpperMapsWhatIsNotAHole) {
  const Scratch scratch;
  const UniqueFd fd = open_file(scratch / "upper", O_RDWR | O_CREAT);
  write_all(fd.get(), encode_header({.flags = 0x13, .virtual_size_bytes = 8 * kMiB}), "upper");
  ASSERT_EQ(::ftruncate(fd.get(), kHeaderBytes + 8 * kMiB), 0);
  Bytes model(8 * kMiB);
  const Bytes data = Dice(5).bytes(8192);
  put(model, 4 * kMiB, data);
  pwrite_all(fd.get(), data, kHeaderBytes + 4 * kMiB, "upper");

  const auto file = std::make_shared<FileSource>(scratch / "upper");
  ASSERT_TRUE(is_sparse_upper(*file));
  const Layer layer = Layer::open(view_sparse_as_sealed(file));
  EXPECT_TRUE(reads_as(Stack({layer}), model));
  EXPECT_LT(layer.data_bytes(), 8 * kMiB);
}

}  // namespace
}  // namespace aenv::layer::test
