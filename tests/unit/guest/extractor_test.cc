#include "guest/archive/extractor.h"

#include "fuzz/tar_builder.h"
#include "guest/archive/planted_links.h"
#include "guest/init/tree_archive.h"
#include "unit/support.h"

namespace aenv::guest {
namespace {

namespace fs = std::filesystem;
using namespace fuzz;
using test::expect_error;

class Extraction : public testing::Test {
 protected:
  Extraction() {
    make_directories(root_);
    make_directories(outside_);
    write_file_atomically(outside_ / "secret", "old", Durability::kCrash, 0600);
  }
  void TearDown() override {
    EXPECT_THAT(list_directory(outside_), testing::ElementsAre("secret"));
    EXPECT_EQ(read_file(outside_ / "secret"), "old");
    EXPECT_EQ(mode_of(outside_ / "secret"), S_IFREG | 0600U);
  }

  static struct stat status_of(const Path& path) {
    struct stat status {};
    EXPECT_EQ(::lstat(path.c_str(), &status), 0) << path;
    return status;
  }
  static mode_t mode_of(const Path& path) { return status_of(path).st_mode; }
  static UniqueFd input_of(const std::vector<TarMember>& members) {
    return make_memory_file("archive", as_bytes(make_tar(members)));
  }

  void extract(const std::vector<TarMember>& members, ExtractOptions options = {}) {
    const UniqueFd input = input_of(members);
    Extractor archive(input.get(), std::move(options));
    archive.open_root(root_);
    while (const TarHeader* entry = archive.next()) archive.place(entry->name, entry->hard_link.value_or(""));
    archive.finish();
  }
  static void copy(const std::vector<TarMember>& members, const Path& destination,
                   const std::optional<Account>& owner = {}) {
    unpack_tree(input_of(members).get(), destination, "out", owner);
  }

  const test::Scratch scratch_;
  const Path root_ = scratch_ / "root";
  const Path outside_ = scratch_ / "outside";
};

TEST_F(Extraction, NoNameOrLinkLeadsOutside) {
  fs::create_symlink(outside_, root_ / "planted");
  fs::create_symlink(outside_ / "secret", root_ / "planted-file");
  const std::vector<std::vector<TarMember>> archives{
      {tar_file("../outside/x")},
      {tar_file(outside_ / "x")},
      {tar_file("planted/x")},
      {tar_file("planted/deeper/x")},
      {tar_folder("planted", 0777), tar_file("planted/x")},
      {tar_file("planted-file")},
      {tar_symlink("up", ".."), tar_file("up/outside/x")},
      {tar_hard_link("hard", "../outside/secret")},
      {tar_hard_link("hard", "planted/secret")},
      {tar_hard_link("hard", "planted-file"), tar_file("hard")},
      {tar_symlink(".", outside_), tar_file("x")}};
  for (const Links links : {Links::kRefuse, Links::kFollowBeneath}) {
    for (const auto& members : archives)
      EXPECT_THROW(extract(members, {.links = links}), Error) << members[0].name;
  }
  EXPECT_EQ(status_of(outside_ / "secret").st_nlink, 1U);
}

TEST_F(Extraction, AFileWithANameOutsideIsReplacedAndNotRewritten) {
  fs::create_hard_link(outside_ / "secret", root_ / "shared");
  extract({tar_hard_link("other", "shared"), tar_hard_link("other", "shared"), tar_file("shared")});
  EXPECT_EQ(read_file(root_ / "shared"), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(root_), {}), 2);
}

TEST_F(Extraction, AFolderThatIsSwappedForALinkMeanwhileIsNotFollowed) {
  const UniqueFd input = input_of({tar_folder("a", 0777), tar_file("a/x")});
  Extractor archive(input.get(), {});
  archive.open_root(root_);
  archive.place(archive.next()->name);
  fs::remove(root_ / "a");
  fs::create_symlink(outside_, root_ / "a");
  const mode_t before = mode_of(outside_);
  expect_error(ErrorCode::kFailed, "symbolic link", [&] { archive.place(archive.next()->name); });
  expect_error(ErrorCode::kFailed, "symbolic link", [&] { archive.finish(); });
  EXPECT_EQ(mode_of(outside_), before);
}

TEST_F(Extraction, LinksThatStayBeneathTheRootAreFollowedOnRequest) {
  const std::vector members{tar_folder("usr/lib"), tar_symlink("lib", "usr/lib"), tar_folder("lib"),
                            tar_file("lib/x")};
  expect_error(ErrorCode::kFailed, "lib is a symbolic link", [&] { extract(members); });
  extract(members, {.links = Links::kFollowBeneath});
  EXPECT_EQ(read_file(root_ / "usr/lib/x"), "new");
}

TEST_F(Extraction, WithoutOpenat2NeitherLinksNorDotsAreFollowed) {
  make_directories(root_ / "a/b");
  fs::create_symlink(outside_, root_ / "a/link");
  const UniqueFd root = open_file(root_, O_PATH);
  EXPECT_TRUE(open_folder_stepwise(root.get(), "a/b", O_RDONLY));
  for (const char* path : {"a/link", "a/link/.", "a/../..", "/tmp"})
    EXPECT_FALSE(open_folder_stepwise(root.get(), path, O_PATH)) << path;
}

TEST_F(Extraction, AStrangerGetsNoDevicesSetIdBitsOrOwners) {
  extract({{.name = "tool", .mode = S_IFREG | 06755}, tar_folder("shared", 03777)});
  EXPECT_EQ(mode_of(root_ / "tool"), S_IFREG | 0755U);
  EXPECT_EQ(mode_of(root_ / "shared"), S_IFDIR | 01777U);
  EXPECT_EQ(status_of(root_ / "tool").st_uid, ::geteuid());
  expect_error(ErrorCode::kFailed, "is a device",
               [&] { extract({{.name = "disk", .mode = S_IFBLK | 0666}}); });
  ASSERT_EQ(::chmod((root_ / "tool").c_str(), 04755), 0);
  expect_error(ErrorCode::kDamaged, "set-ID", [&] { extract({tar_hard_link("kept", "tool")}); });
}

TEST_F(Extraction, EveryLimitHolds) {
  expect_error(ErrorCode::kDamaged, "more than 3 entries",
               [&] { extract({tar_file("a/b/c/d")}, {.max_entries = 3}); });
  const TarMember sparse{.name = "sparse", .text = "end", .hole_bytes = kMiB};
  expect_error(ErrorCode::kDamaged, "holds more than", [&] { extract({sparse}, {.max_total_bytes = kMiB}); });
  extract({sparse});
  EXPECT_EQ(read_file(root_ / "sparse"), std::string(kMiB, '\0') + "end");
  EXPECT_LT(status_of(root_ / "sparse").st_blocks, 100);
  std::string deep;
  for (size_t i = 0; i < Extractor::kMaxDepth; ++i) deep += "d/";
  expect_error(ErrorCode::kDamaged, "folders deep", [&] { extract({tar_file(deep + "x")}); });
  expect_error(ErrorCode::kDamaged, "is longer than", [&] { extract({tar_file(std::string(5000, 'n'))}); });
}

TEST_F(Extraction, AFileStaysWholeWhenThereIsNoRoomForItsSuccessor) {
  extract({tar_file("file", "first")});
  const auto check_space = [](int, uint64_t size_bytes) {
    if (size_bytes > 4096) fail(ErrorCode::kFailed, "no room");
  };
  expect_error(ErrorCode::kFailed, "no room",
               [&] { extract({tar_file("file", std::string(kMiB, 'x'))}, {.check_space = check_space}); });
  EXPECT_EQ(read_file(root_ / "file"), "first");
  EXPECT_EQ(std::distance(fs::directory_iterator(root_), {}), 1);
}

TEST_F(Extraction, ALinkFromOneCopyDoesNotLeadTheNextOutside) {
  copy({tar_symlink("tree", outside_)}, root_);
  expect_error(ErrorCode::kFailed, "symbolic link", [&] {
    copy({tar_folder("tree"), tar_file("tree/x")}, root_);
  });
  copy({tar_symlink("tree", outside_ / "secret")}, root_);
  expect_error(ErrorCode::kFailed, "symbolic link", [&] { copy({tar_file("tree")}, root_); });
  expect_error(ErrorCode::kFailed, "symbolic link",
               [&] { unpack_tree_into(input_of({tar_file("tree")}).get(), root_, "out"); });
  expect_error(ErrorCode::kFailed, "may not become the destination",
               [&] { copy({tar_symlink("tree", outside_)}, root_ / "new"); });
  expect_error(ErrorCode::kDamaged, "more than the one file", [&] {
    copy({tar_file("tree"), tar_file("tree/x")}, root_ / "new");
  });
}

TEST_F(Extraction, APathThatAUserNamesMayNotPassThroughALinkFromACopy) {
  copy({tar_folder("tree"), tar_symlink("tree/folder", outside_),
        tar_symlink("tree/file", outside_ / "secret"), tar_symlink("tree/sibling", "other")},
       root_);
  fs::create_symlink(root_ / "out", scratch_ / "mine");
  fs::create_symlink("mine/folder", scratch_ / "indirect");
  // Following a link does not take its mark away.
  EXPECT_EQ(read_file(root_ / "out/file"), "old");
  for (const char* path : {"mine/file", "mine/sibling", "mine/folder/", "mine/folder/new/x",
                           "indirect/secret", "mine/../out/./file"}) {
    SCOPED_TRACE(path);
    expect_error(ErrorCode::kFailed, "copied out of a VM", [&] { check_path_to_write(scratch_ / path); });
    expect_error(ErrorCode::kFailed, "copied out of a VM", [&] { check_path_to_read(scratch_ / path); });
  }
  EXPECT_NO_THROW(check_path_to_write(scratch_ / "mine"));
  EXPECT_NO_THROW(check_path_to_write(scratch_ / "mine/new/x"));
}

TEST_F(Extraction, ALinkKeepsItsMarkWhenItsAccessTimeIsReset) {
  copy({tar_folder("tree"), tar_symlink("tree/folder", outside_)}, root_);
  const Path link = root_ / "out/folder";
  const std::array<timespec, 2> read_now{timespec{0, UTIME_NOW}, timespec{0, UTIME_OMIT}};
  ASSERT_EQ(::utimensat(AT_FDCWD, link.c_str(), read_now.data(), AT_SYMLINK_NOFOLLOW), 0);
  expect_error(ErrorCode::kFailed, "copied out of a VM", [&] { check_path_to_write(link / "x"); });

  ASSERT_EQ(::utimensat(AT_FDCWD, link.c_str(), nullptr, AT_SYMLINK_NOFOLLOW), 0);
  EXPECT_NO_THROW(check_path_to_write(link / "x"));

  const auto [accessed, modified] = planted_link_times({time_t{1} << 33, 0});
  EXPECT_LT(modified.tv_sec, accessed.tv_sec);
}

TEST_F(Extraction, NoOtherLinkIsWrittenThroughToAFileOutsideItsFolder) {
  fs::create_symlink("../outside/secret", root_ / "far");
  fs::create_symlink("far", root_ / "chain");
  fs::create_symlink("file", root_ / "near");
  fs::create_symlink("loop", root_ / "loop");
  for (const char* name : {"far", "chain"})
    expect_error(ErrorCode::kFailed, "outside its folder", [&] { check_path_to_write(root_ / name); });
  EXPECT_THROW(check_path_to_write(root_ / "loop"), Error);
  for (const Path& path : {root_ / "near", Path("/dev/stdout"), Path("/dev/fd/2")})
    EXPECT_NO_THROW(check_path_to_write(path)) << path;
}

TEST_F(Extraction, ANamedPipeOrLinkIsWrittenThroughAndOneInATreeIsLeftAlone) {
  ASSERT_EQ(::mkfifo((root_ / "out").c_str(), 0600), 0);
  const UniqueFd reader = open_file(root_ / "out", O_RDONLY | O_NONBLOCK);
  copy({tar_file("tree")}, root_ / "out");
  EXPECT_EQ(read_to_end(reader.get(), "the pipe", kKiB), "new");
  expect_error(ErrorCode::kFailed, "is a pipe", [&] { copy({tar_file("tree")}, root_); });
  write_file_atomically(root_ / "target", "a longer text");
  fs::create_symlink("target", root_ / "link");
  copy({tar_file("tree")}, root_ / "link");
  EXPECT_EQ(read_file(root_ / "target"), "new");
  EXPECT_TRUE(fs::is_symlink(root_ / "link"));
}

TEST_F(Extraction, FoldersOnTheWayBelongToTheOwner) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can give files away";
  copy({tar_folder("tree"), tar_file("tree/implied/x")}, root_ / "new/deeper", Account{.uid = 77, .gid = 88});
  for (const char* path : {"new", "new/deeper", "new/deeper/implied", "new/deeper/implied/x"}) {
    EXPECT_EQ(status_of(root_ / path).st_uid, 77U) << path;
    EXPECT_EQ(status_of(root_ / path).st_gid, 88U) << path;
  }
  EXPECT_EQ(status_of(root_).st_uid, 0U);
}

}  // namespace
}  // namespace aenv::guest
