#include "image/lazy/trace.h"
#include "storage/layer/crc32c.h"
#include "support.h"

namespace aenv::lazy {
namespace {

TEST(Trace, UpstreamsFileReadsAsItsReadmeSays) {
  const Path path = "../shared/golden/prefetch.trace";
  if (!path_exists(path)) GTEST_SKIP() << path << " is absent";
  EXPECT_EQ(decode_trace(read_file(path)), (Trace{{0, {0, 4096}}, {2, {4608, 512}}, {1, {8192, 65536}}}));
}

TEST(Trace, LongReadsAreCutToUpstreamsBuffer) {
  EXPECT_EQ(decode_trace(encode_trace({{3, {512, 2 * kMiB + 1}}, {0, {0, 7}}})),
            (Trace{{3, {512, kMiB}}, {3, {512 + kMiB, kMiB}}, {3, {512 + 2 * kMiB, 1}}, {0, {0, 7}}}));
}

TEST(Trace, TheStandardChecksumIsAcceptedAndWritesAreSkipped) {
  std::string text = encode_trace({{1, {0, 512}}, {2, {512, 512}}});
  text[24] = 'W';
  store_le(&as_mutable_bytes(text)[16], ~layer::raw_crc32c(~0U, as_bytes(text).subspan(24)));
  EXPECT_EQ(decode_trace(text), (Trace{{2, {512, 512}}}));
}

TEST(Trace, DamageIsRefused) {
  const std::string good = encode_trace({{1, {0, 512}}, {2, {512, 512}}});
  for (size_t length = 0; length < good.size(); ++length) {
    expect_error(ErrorCode::kDamaged, "trace", [&] { decode_trace(good.substr(0, length)); });
  }
  for (size_t at = 24; at < good.size(); ++at) {
    std::string bad = good;
    bad[at] ^= 1;
    expect_error(ErrorCode::kDamaged, "checksum", [&] { decode_trace(bad); });
  }
  expect_error(ErrorCode::kDamaged, "negative", [] { decode_trace(encode_trace({{0, {UINT64_MAX, 1}}})); });
}

TEST(Stub, ComesBackAsWrittenAndRefusesDamage) {
  cache::Stub stub = stub_for("a blob");
  stub.sources.push_back({"there", "certificates\n"});
  const std::string text = stub.encode();
  EXPECT_EQ(cache::Stub::decode(text, "x").encode(), text);
  EXPECT_EQ(cache::Stub::decode(text, "x").sources, stub.sources);
  expect_error(ErrorCode::kDamaged, "x", [&] { cache::Stub::decode(text.substr(0, 100), "x"); });

  std::string later = text;
  later.replace(later.find("\"version\": 1"), 12, "\"version\": 2");
  expect_error(ErrorCode::kFailed, "upgrade aenv", [&] { cache::Stub::decode(later, "x"); });
  stub.server.replace(0, 3, "../");
  expect_error(ErrorCode::kDamaged, "hex digits", [&] { cache::Stub::decode(stub.encode(), "x"); });
}

TEST(ChunkFile, NoDamageEverYieldsWrongBytes) {
  const std::string blob = noise(5 * kChunkBytes + 100, 1);
  std::mt19937 random(2);
  uint64_t absent = 0;
  for (int round = 0; round < 100; ++round) {
    const cache::ChunkFile file(make_memory_file("chunks"), blob.size());
    for (uint64_t chunk = 0; chunk < 6; ++chunk) {
      file.write(chunk, as_bytes(blob).subspan(chunk * kChunkBytes, file.chunk_size_bytes(chunk)));
    }
    ASSERT_EQ(file.listed_bytes(), blob.size());
    const uint64_t at = round % 4 == 0 ? random() % 28 : random() % size_of(file.fd(), "chunks");
    if (round % 3 == 0) {
      ASSERT_EQ(::ftruncate(file.fd(), static_cast<off_t>(at)), 0);
    } else {
      const std::string junk = round % 3 == 1 ? std::string(4096, '\0') : noise(3, random() % 100);
      pwrite_all(file.fd(), as_bytes(junk), at, "chunks");
    }
    for (uint64_t chunk = 0; chunk < 6; ++chunk) {
      std::string got(file.chunk_size_bytes(chunk), '\0');
      if (file.read(chunk, chunk * kChunkBytes, as_mutable_bytes(got))) {
        ASSERT_TRUE(got == blob.substr(chunk * kChunkBytes, got.size())) << "round " << round;
      } else {
        ++absent;
      }
    }
  }
  EXPECT_GT(absent, 50);
  EXPECT_LT(absent, 500);
}

}  // namespace
}  // namespace aenv::lazy
