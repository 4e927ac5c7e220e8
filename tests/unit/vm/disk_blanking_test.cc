#include "vm/ops/disk_blanking.h"

#include <ext2fs/ext2fs.h>

#include "base/base64.h"
#include "base/process.h"
#include "storage/layer/ext4_blanking.h"
#include "storage/layer/import.h"
#include "unit/support.h"

namespace aenv::vm {
namespace {

constexpr const char* kLongToken = "ghp_0123456789abcdefXYZ";

class Blanking : public ::testing::Test {
 protected:
  // Adds a layer to the disk, which `fill` writes.
  void add_layer(const std::function<void(int fd)>& fill) {
    const Path path = scratch_ / fmt::format("layer-{}", layer_count_++);
    fill(open_file(path, O_RDWR | O_CREAT).get());
    disk_ = disk_.with(layer::Layer::open(path));
  }
  // Each write is of a whole block, which has the text at that offset and dots around it.
  void add_writes(const std::vector<std::pair<uint64_t, std::string>>& writes) {
    add_layer([&](int fd) {
      layer::LayerWriter writer(fd, "a layer", {.virtual_size_bytes = 8 * kMiB});
      for (const auto& [at, text] : writes) {
        std::string blocks = std::string(at % 4096, '.') + text;
        blocks.resize(round_up(blocks.size(), 4096), '.');
        writer.write(at - at % 4096, as_bytes(blocks));
      }
      writer.seal();
    });
  }
  // Replaces the layers from `first` on with a blanked one, and returns the bytes of its file.
  std::string blank(size_t first, const std::vector<std::string>& values) {
    const layer::Stack whole = disk_;
    disk_ = layer::Stack(std::vector(disk_.layers().begin(), disk_.layers().begin() + first));
    add_layer([&](int fd) {
      layer::LayerWriter writer(fd, "the blanked layer", {.virtual_size_bytes = whole.size_bytes()});
      DiskBlanker(values).rewrite(whole, first, writer, no_progress());
      writer.seal();
    });
    return read_file(scratch_ / fmt::format("layer-{}", layer_count_ - 1));
  }
  [[nodiscard]] std::string text_at(uint64_t at, size_t size) const {
    std::string text(size, '\0');
    disk_.read(at, as_mutable_bytes(text));
    return text;
  }
  [[nodiscard]] ::testing::AssertionResult shell(const std::string& script) const {
    const std::string prologue =
        fmt::format("PATH=$PATH:/usr/sbin:/sbin T={}; cd \"$0\"; exec >log 2>&1; ", kLongToken);
    if (Child({.program = "/bin/sh", .arguments = {"-ec", prologue + script, scratch_.path()}}).wait() == 0)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << read_file(scratch_ / "log");
  }

  test::Scratch scratch_;
  layer::Stack disk_;
  int layer_count_ = 0;
};

TEST_F(Blanking, FindsASecretAcrossBlocksStepsAndLayers) {
  const std::string token = kLongToken;
  add_writes(
      {{8192 - 3, token}, {kMiB, std::string(kMiB - 5, '.') + token}, {3 * kMiB - 4, token.substr(0, 4)}});
  add_writes({{3 * kMiB, token.substr(4)}, {4 * kMiB, to_base64(token)}});
  blank(0, {token + "\n"});
  for (const uint64_t at : {uint64_t{8192 - 3}, 2 * kMiB - 5, 3 * kMiB - 4})
    EXPECT_EQ(text_at(at - 1, token.size() + 2), "." + std::string(token.size(), '*') + ".") << at;
  EXPECT_EQ(text_at(4 * kMiB, 33), std::string(32, '*') + ".");
}

TEST_F(Blanking, FindsTheHalvesOfASecretInBlocksThatLieApart) {
  const std::string token = kLongToken;
  add_writes({{8192 - 12, token.substr(0, 12)}, {kMiB, token.substr(12)}});
  blank(0, {token});
  EXPECT_EQ(text_at(8192 - 13, 13) + text_at(kMiB, 12), "." + std::string(token.size(), '*') + ".");
}

TEST_F(Blanking, DropsWhatWasOverwritten) {
  add_writes({{8192, kLongToken}, {8192, "later"}, {kMiB, kLongToken}});
  add_writes({{kMiB, "last"}});
  EXPECT_EQ(blank(0, {kLongToken}).find(kLongToken), std::string::npos);
  EXPECT_EQ(text_at(8192, 6) + text_at(kMiB, 5), "later.last.");
}

TEST_F(Blanking, LeavesWhatTheTemplateHadAndTheZerosOfABinarySecret) {
  const std::string zeros(100, '\0');
  add_writes({{8192, "user postgres"}});
  add_writes({{8192, "user postgres, password postgres"}, {kMiB, "a" + zeros}});
  blank(1, {"postgres", "\x01\x02key\n" + zeros + "\nend"});
  EXPECT_EQ(text_at(8192, 32), "user postgres, password ********");
  EXPECT_EQ(text_at(kMiB + 1, 100), zeros);
}

TEST_F(Blanking, KeepsAFilesystemSoundWithTheSecretInItsMetadata) {
  if (!shell("command -v mke2fs e2fsck debugfs")) GTEST_SKIP() << "this needs e2fsprogs";
  ASSERT_TRUE(shell(R"(mkdir -p tree/crowd tree/data; cd tree; echo "$T data" >data/file; touch "a-$T" "b-$T"
      ln -s "$T" link; ln -s data/file short; cd crowd; touch $(seq -f "a-name-of-some-length-%g" 900) "$T" "é$T.x")"));
  for (const std::string options :
       {"-b 4096 -O ^metadata_csum", "-b 4096 -O metadata_csum", "-b 1024 -O metadata_csum"}) {
    SCOPED_TRACE(options);
    // The second attribute is too large for the inode, so it gets a block, which has hashes.
    ASSERT_TRUE(shell("rm -f raw blanked; mke2fs -q -t ext4 -I 256 " + options + R"( -d tree raw 16M
        debugfs -w -R "ea_set data/file user.a $T" raw
        dumpe2fs -h raw | grep -q metadata_csum || debugfs -w -R "ea_set data user.b $(printf %0200d 0)$T" raw
        e2fsck -fyD raw || [ $? = 1 ]; debugfs -R 'htree crowd' raw | grep -q 'Root node')"));
    disk_ = {};
    add_layer([&](int fd) { layer::import_raw(layer::FileSource(scratch_ / "raw"), {}, fd, "a layer"); });
    EXPECT_EQ(blank(0, {kLongToken, "data"}).find(kLongToken), std::string::npos);
    layer::export_sparse(disk_, {0, disk_.size_bytes()},
                         open_file(scratch_ / "blanked", O_RDWR | O_CREAT).get(), "a disk");
    EXPECT_TRUE(shell(
        R"sh(e2fsck -fn blanked >report || { cat report; exit 1; }; if grep '? no' report; then exit 1; fi
        [ "$(debugfs -R 'cat data/file' blanked)" = '*********************** ****' ]
        debugfs -R 'stat short' blanked | grep '"data/file"')sh"));
  }
}

TEST(Ext4NameHash, IsThatOfLibext2fs) {
  std::mt19937 random(4);
  for (size_t size = 1; size < 256; ++size) {
    std::string name(size, '\0');
    for (char& byte : name) byte = static_cast<char>(random());
    std::array<uint32_t, 4> seed{};
    if (size % 5 != 0) std::ranges::generate(seed, std::ref(random));
    for (const int version : {EXT2_HASH_HALF_MD4, EXT2_HASH_HALF_MD4_UNSIGNED}) {
      ext2_dirhash_t expected = 0;
      ASSERT_EQ(
          ::ext2fs_dirhash(version, name.data(), static_cast<int>(size), seed.data(), &expected, nullptr), 0);
      ASSERT_EQ(layer::ext4_name_hash(name, seed, version == EXT2_HASH_HALF_MD4), expected) << size;
    }
  }
}

}  // namespace
}  // namespace aenv::vm
