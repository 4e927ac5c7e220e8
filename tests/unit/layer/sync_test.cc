#include "storage/layer/sync.h"

#include <sys/stat.h>

#include "unit/support.h"

namespace aenv::layer {
namespace {

TEST(WriteAgain, WritesWhatAFileHoldsAndLeavesItsHoles) {
  const test::Scratch scratch;
  const Path path = scratch / "layer";
  const UniqueFd file = open_file(path, O_RDWR | O_CREAT);
  pwrite_all(file.get(), as_bytes("first"), 0, "layer");
  pwrite_all(file.get(), as_bytes("last"), 8 * kMiB, "layer");
  const std::string before = read_file(path);
  const std::array<timespec, 2> long_ago{};
  ASSERT_EQ(::futimens(file.get(), long_ago.data()), 0);

  write_again(path);
  struct stat status {};
  ASSERT_EQ(::fstat(file.get(), &status), 0);
  EXPECT_GT(status.st_mtime, 0);
  EXPECT_LT(status.st_blocks * 512, kMiB);
  EXPECT_TRUE(read_file(path) == before);
  test::expect_error(ErrorCode::kDamaged, "a sync failed", [&] { write_again(scratch / "none"); });
}

}  // namespace
}  // namespace aenv::layer
