#include "storage/layer/background_hasher.h"

#include <random>

#include "base/sha256.h"
#include "unit/support.h"

namespace aenv::layer {
namespace {

TEST(BackgroundHasher, HashesAFileHoweverItGrows) {
  const test::Scratch scratch;
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const UniqueFd file = open_file(scratch / std::to_string(seed), O_RDWR | O_CREAT);
    BackgroundHasher follower(file.get());
    std::string whole;
    for (unsigned piece = 0; piece < seed; ++piece) {
      const std::string bytes(random() % (300 * kKiB), static_cast<char>(random()));
      write_all(file.get(), as_bytes(bytes), "layer");
      whole += bytes;
      if (random() % 2 == 0) follower.advance(whole.size());
      if (random() % 3 == 0) follower.hold(random() % 2 == 0);
    }
    EXPECT_EQ(follower.finish(whole.size()), sha256(whole)) << "seed " << seed;
  }
}

TEST(BackgroundHasher, FailsOnAShortFileOnlyIfItsDigestIsWanted) {
  const test::Scratch scratch;
  const UniqueFd file = open_file(scratch / "layer", O_RDWR | O_CREAT);
  BackgroundHasher(file.get()).advance(kMiB);
  EXPECT_THROW(BackgroundHasher(file.get()).finish(kMiB), Error);
}

}  // namespace
}  // namespace aenv::layer
