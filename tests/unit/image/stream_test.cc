#include "image/oci/stream.h"

#include <zstd.h>

#include <random>

#include "base/sha256.h"
#include "image/ext4/layer_device.h"
#include "image/oci/downloads.h"
#include "storage/layer/layer.h"
#include "unit/support.h"

namespace aenv::image {
namespace {

using test::expect_error;

std::string noise(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(round_up(size, 8), '\0');
  for (size_t at = 0; at < size; at += 8) store_le<uint64_t>(&as_mutable_bytes(bytes)[at], random());
  return bytes.substr(0, size);
}

std::string drain(ReadAhead& stream) {
  std::string all;
  for (ByteView run = stream.next(); !run.empty(); run = stream.next()) all += as_text(run);
  return all;
}

TEST(ReadAhead, GivesEveryByteAtAnySize) {
  for (const size_t size : {size_t{0}, size_t{1}, 256 * kKiB, 256 * kKiB + 1, 9 * kMiB}) {
    const std::string content = noise(size, size);
    std::string packed(ZSTD_compressBound(size), '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), content.data(), size, 1));
    const UniqueFd file = make_memory_file("blob", as_bytes(packed));
    ReadAhead stream(
        decompressed(verified(read_range(file.get(), 0, packed.size(), "blob"), sha256(packed), "blob")),
        digest_checker(sha256(content), "content"));
    EXPECT_TRUE(drain(stream) == content) << size;
    EXPECT_TRUE(stream.next().empty());
  }
}

TEST(ReadAhead, AFailureArrivesInPlaceOfTheEndAndStays) {
  const UniqueFd file = make_memory_file("blob", as_bytes("abc"));
  ReadAhead stream(read_range(file.get(), 0, 3, "blob"), digest_checker(Digest(), "content"));
  EXPECT_EQ(as_text(stream.next()), "abc");
  for (int i = 0; i < 2; ++i)
    expect_error(ErrorCode::kDamaged, "content has the digest", [&] { stream.next(); });
}

// Sends a little, then nothing until it is told to stop.
class StalledRepository final : public repo::Repository {
 public:
  std::string manifest_named(const std::string&) override { return ""; }
  std::string manifest_by_digest(const Digest&) override { return ""; }
  uint64_t blob_size(const Digest&) override { return 0; }
  void read_blob(const Digest&, repo::ByteRange, const repo::Sink& sink,
                 const repo::TransferLimit& limit) override {
    sink(as_bytes(noise(300 * kKiB, 1)));
    while (!limit.stop.stop_requested()) std::this_thread::sleep_for(Milliseconds(1));
    stopped = true;
    fail(ErrorCode::kRetry, "stopped");
  }

  std::atomic<bool> stopped = false;
};

TEST(Downloads, CanBeReadWhileTheyArriveAndAbandonedWhenTheyStall) {
  const test::Scratch scratch;
  StalledRepository repository;
  {
    const repo::Descriptor blob{"", Digest(), kGiB};
    Downloads downloads(repository, {blob}, scratch.path());
    ReadAhead stream(decompressed(downloads.open(blob)));
    EXPECT_TRUE(noise(300 * kKiB, 1).starts_with(as_text(stream.next())));
  }
  EXPECT_TRUE(repository.stopped);
  EXPECT_TRUE(list_directory(scratch.path()).empty());
}

TEST(LayerDevice, HoldsMoreMetadataThanFitsInMemoryAndWritesEachBlockOnce) {
  constexpr uint64_t kBlocks = 10'000;
  const test::Scratch scratch;
  const UniqueFd file = open_file(scratch / "layer", O_RDWR | O_CREAT);
  const layer::Stack nothing;
  layer::LayerWriter writer(file.get(), "layer", {.virtual_size_bytes = kBlocks * kBlockBytes});
  LayerDevice device(nothing, writer, scratch.path());
  std::string model(kBlocks * kBlockBytes, '\0');
  std::mt19937_64 random(1);
  for (int step = 0; step < 20'000; ++step) {
    const uint64_t block = random() % (kBlocks - 2);
    if (step % 50 == 0) {
      device.forget(block, 2);
      model.replace(block * kBlockBytes, 2 * kBlockBytes, 2 * kBlockBytes, '\0');
      continue;
    }
    const uint64_t offset = block * kBlockBytes + random() % 4 * kKiB;
    const std::string bytes((1 + random() % 4) * kKiB, static_cast<char>(1 + step % 200));
    device.write(offset, as_bytes(bytes));
    model.replace(offset, bytes.size(), bytes);
  }
  std::string seen(model.size(), '\0');
  device.read(0, as_mutable_bytes(seen));
  EXPECT_TRUE(seen == model);

  device.finish();
  writer.seal();
  const auto sealed = layer::Layer::open(scratch / "layer");
  layer::Stack({sealed}).read(0, as_mutable_bytes(seen));
  EXPECT_TRUE(seen == model);
  EXPECT_EQ(layer::kHeaderBytes + sealed.data_bytes(), sealed.trailer().index_offset_bytes);
}

}  // namespace
}  // namespace aenv::image
