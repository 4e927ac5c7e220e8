#include "matrix/collected_files.h"
#include "matrix/path_pattern.h"
#include "unit/support.h"

namespace aenv::matrix {
namespace {

namespace fs = std::filesystem;

TEST(PathPattern, MatchesAsAShellDoes) {
  const PathPattern pattern("/src/out/**/TEST-?[ab]*.xml");
  EXPECT_EQ(pattern.base(), "/src/out");
  for (const char* path : {"TEST-1a.xml", "x/y/TEST-2bcd.xml"}) EXPECT_TRUE(pattern.matches(path)) << path;
  for (const char* path : {"x", "TEST-1c.xml", ".git/TEST-1a.xml", "TEST-1a.xml/x"})
    EXPECT_FALSE(pattern.matches(path)) << path;
  EXPECT_EQ(PathPattern("*/logs/").depth(), 2);
  EXPECT_FALSE(PathPattern("*.log").matches("a/b.log"));
  EXPECT_TRUE(PathPattern("out/**").matches("a"));
  EXPECT_TRUE(PathPattern("pages/[id].html").matches("[id].html"));
  EXPECT_FALSE(PathPattern("../plain").has_wildcards());
  test::expect_error(ErrorCode::kUsage, "'..' after a wildcard", [] { PathPattern("*/../x"); });
}

TEST(CollectedFiles, NoneGoesThroughALinkOrOverAnother) {
  const test::Scratch scratch;
  EXPECT_TRUE(make_room(scratch / "files", "a/b/c"));
  EXPECT_FALSE(make_room(scratch / "files", "a/b"));
  fs::create_symlink(scratch.path(), scratch / "files/link");
  EXPECT_FALSE(make_room(scratch / "files", "link/x/y"));
  EXPECT_FALSE(path_exists(scratch / "x"));
}

TEST(CollectedFiles, SecretsLeaveContentsNamesAndLinksButNoFileOutside) {
  const test::Scratch scratch;
  const std::string padding(64 * kKiB - 3, 'x');
  make_directories(scratch / "files/of-hunter2");
  write_file_atomically(scratch / "outside", "hunter2");
  write_file_atomically(scratch / "files/plain", padding + "hunter1");
  write_file_atomically(scratch / "files/of-hunter2/log", padding + "hunter2!", Durability::kCrash, 0400);
  fs::create_symlink("../outside", scratch / "files/out");
  fs::create_symlink("hunter2", scratch / "files/link");
  mask_tree(scratch / "files", SecretMask(Secrets{{"id", {"hunter2"}}}));
  EXPECT_EQ(read_file(scratch / "files/of-***/log"), padding + "***!");
  EXPECT_EQ(fs::status(scratch / "files/of-***/log").permissions(), fs::perms::owner_read);
  EXPECT_EQ(read_file(scratch / "files/plain"), padding + "hunter1");
  EXPECT_EQ(fs::read_symlink(scratch / "files/link"), "***");
  EXPECT_EQ(read_file(scratch / "outside"), "hunter2");
}

}  // namespace
}  // namespace aenv::matrix
