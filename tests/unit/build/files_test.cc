#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/secret_mask.h"
#include "build/context.h"
#include "build/mode_change.h"
#include "build/payload.h"
#include "build/secret.h"
#include "unit/support.h"

namespace aenv::build {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Context : public ::testing::Test {
 protected:
  void write(const std::string& path, const std::string& text = "text") {
    make_directories((scratch_ / path).parent_path());
    write_file_atomically(scratch_ / path, text, Durability::kCrash);
  }

  std::vector<Item> items(const Selector& selector, std::string_view ignored = "") {
    tree_ = open_context(scratch_.path(), IgnoreRules::parse(ignored, "f"), scratch_ / "state");
    return select(*tree_, selector);
  }

  std::vector<std::string> names(const Selector& selector, std::string_view ignored = "") {
    std::vector<std::string> names;
    for (const Item& item : items(selector, ignored)) names.push_back(item.name);
    return names;
  }

  Digest content() { return digest_of_content(items({{"."}}), no_progress()); }

  test::Scratch scratch_;
  std::unique_ptr<Tree> tree_;
};

TEST_F(Context, AFolderGivesWhatItHoldsAndAWildcardMayMatchNothing) {
  for (const char* path : {"a.c", "b.c", "src/x/c.c", "src/x/c.h"}) write(path);
  EXPECT_THAT(names({{"*.c", "src"}}),
              ElementsAre("file/a.c", "file/b.c", "tree", "tree/x", "tree/x/c.c", "tree/x/c.h"));
  EXPECT_THAT(names({{"src"}, {"**/*.h"}}), ElementsAre("tree", "tree/x", "tree/x/c.c"));
  EXPECT_THAT(names({{"src/./**/*.h"}, {}, true}), ElementsAre("tree", "way/x", "tree/x/c.h"));
  EXPECT_THAT(names({{"*.rs"}}), IsEmpty());
  test::expect_error(ErrorCode::kNotFound, "'c.c' is not in the context", [&] { names({{"c.c"}}); });
}

TEST_F(Context, AFileKeepsItsCapabilitiesAndNoOtherAttribute) {
  write("server");
  const Path path = scratch_ / "server";
  const Digest plain = content();
  const vfs_cap_data bind_service{VFS_CAP_REVISION_2, {{1U << CAP_NET_BIND_SERVICE, 0}}};
  if (::setxattr(path.c_str(), "security.capability", &bind_service, sizeof bind_service, 0) != 0)
    GTEST_SKIP() << "this user or filesystem cannot give a file capabilities";
  ::setxattr(path.c_str(), "user.origin", "host", 4, 0);
  const Item item = items({{"server"}}).at(0);
  const std::string value(reinterpret_cast<const char*>(&bind_service), sizeof bind_service);
  EXPECT_THAT(item.tree->attributes(item.node), ElementsAre(::testing::Pair("security.capability", value)));
  EXPECT_NE(content(), plain);
}

TEST_F(Context, TheFolderBeforeAWildcardMustExist) {
  for (const char* path : {"src/a.c", "target/app.jar"}) write(path);
  EXPECT_THAT(names({{"src/*.jar", "none*/a", "*/none/*.c"}}), IsEmpty());
  test::expect_error(ErrorCode::kNotFound, "'out/*.jar': 'out' is not in", [&] { names({{"out/*.jar"}}); });
  test::expect_error(ErrorCode::kNotFound, "'src/x' is not in", [&] { names({{"src/x/?/a"}}); });
  test::expect_error(ErrorCode::kNotFound, "'target' is left out",
                     [&] { names({{"target/*.jar"}}, "target"); });
}

TEST_F(Context, AWildcardFollowsALinkOnlyBeforeItOrAtItsEnd) {
  write("real/a");
  std::filesystem::create_symlink("real", scratch_ / "link");
  std::filesystem::create_symlink("nowhere", scratch_ / "dangling");
  EXPECT_THAT(names({{"link/*"}}), ElementsAre("file/a"));
  EXPECT_THAT(names({{"li*"}}), ElementsAre("tree", "tree/a"));
  EXPECT_THAT(names({{"li*/a"}}), IsEmpty());
  test::expect_error(ErrorCode::kNotFound, "whose target is missing", [&] { names({{"d*"}}); });
}

TEST_F(Context, ParentsAreKeptFromThePivotOn) {
  for (const char* path : {"a/b/c/d", "a/b2/c/e"}) write(path);
  const auto with_parents = [&](const std::string& source) { return names({{source}, {}, true}); };
  EXPECT_THAT(with_parents("./a/b/c"), ElementsAre("tree", "way/a", "way/a/b", "tree/a/b/c", "tree/a/b/c/d"));
  EXPECT_THAT(with_parents("a/b*/./c/e"), ElementsAre("tree", "tree", "way/c", "tree/c/e"));
  EXPECT_THAT(with_parents("none/*"), ElementsAre("tree"));
  test::expect_error(ErrorCode::kNotFound, "'a/./none' is not in", [&] { with_parents("a/./none"); });
}

TEST_F(Context, ExcludesStartFromEachSourceAndTakeExceptions) {
  for (const char* path : {"d/a.md", "d/sub/b.md", "d/sub/keep"}) write(path);
  EXPECT_THAT(names({{"d"}, {"*.md"}}), ElementsAre("tree", "tree/sub", "tree/sub/b.md", "tree/sub/keep"));
  EXPECT_THAT(names({{"d"}, {"*", "!sub/keep"}}), ElementsAre("tree", "way/sub", "tree/sub/keep"));
  EXPECT_THAT(names({{"d/sub/*"}, {"*.md"}}), ElementsAre("file/keep"));
}

TEST_F(Context, TheDockerfilesOwnIgnoreFileComesFirstAndAContainerignoreLast) {
  const auto visible = [&] {
    const auto tree = open_build_context(scratch_.path(), scratch_ / "D", {}, no_progress());
    std::string letters;
    for (const Item& item : select(*tree, {{"[abc]"}})) letters += item.node.path;
    return letters;
  };
  for (const char* path : {"a", "b", "c"}) write(path);
  write(".containerignore", "a");
  EXPECT_EQ(visible(), "bc");
  write(".dockerignore", "b");
  EXPECT_EQ(visible(), "ac");
  write("D.dockerignore", "c");
  EXPECT_EQ(visible(), "ab");
  write("D.dockerignore", std::string(kMaxIgnoreFileBytes + 1, '#'));
  test::expect_error(ErrorCode::kDamaged, "D.dockerignore", visible);
}

TEST_F(Context, LacksWhatIsIgnoredAndTheStateDirectory) {
  for (const char* path : {"a", "lib/keep/b", "lib/keep/c", "lib/drop/d", "state/e"}) write(path);
  EXPECT_THAT(names({{"."}}, "lib\n!**/b"),
              ElementsAre("tree", "tree/a", "tree/lib", "tree/lib/keep", "tree/lib/keep/b"));
  EXPECT_THAT(names({{"."}}, "*\n!a"), ElementsAre("tree", "tree/a"));
  test::expect_error(ErrorCode::kNotFound, "left out by .dockerignore",
                     [&] { names({{"lib/drop"}}, "lib"); });
}

TEST_F(Context, NoPathOrLinkLeadsOutOfIt) {
  const test::Scratch outside;
  write_file_atomically(outside / "file", "text");
  write("inside");
  std::filesystem::create_symlink(outside / "file", scratch_ / "absolute");
  std::filesystem::create_symlink("../" / outside.path().filename(), scratch_ / "relative");
  std::filesystem::create_symlink("/inside", scratch_ / "rooted");
  for (const std::string& path : std::vector<std::string>{"absolute", "relative/file", outside / "file",
                                                          "../" / outside.path().filename() / "file"}) {
    test::expect_error(ErrorCode::kNotFound, "is not in the context", [&] { names({{path}}); });
  }
  EXPECT_EQ(items({{"rooted"}}).at(0).node.path, "inside");
}

TEST_F(Context, ItsDigestGoesByContentNamesAndModesButNotTimes) {
  write("a", "one");
  const Digest first = content();
  const Digest status = digest_of_status(items({{"."}}));
  write("a", "one");
  EXPECT_EQ(content(), first);
  EXPECT_NE(digest_of_status(items({{"."}})), status);
  std::set<Digest> seen{first};
  write("a", "two");
  EXPECT_TRUE(seen.insert(content()).second);
  ::chmod((scratch_ / "a").c_str(), 0700);
  EXPECT_TRUE(seen.insert(content()).second);
  std::filesystem::rename(scratch_ / "a", scratch_ / "b");
  EXPECT_TRUE(seen.insert(content()).second);
  make_directories(scratch_ / "empty");
  EXPECT_TRUE(seen.insert(content()).second);
}

TEST(ModeChange, DoesWhatChmodDoes) {
  for (const auto& [text, before, after] :
       std::vector<std::tuple<std::string, mode_t, mode_t>>{{"4750", S_IFREG | 0644, 04750},
                                                            {"+x", S_IFREG | 0640, 0751},
                                                            {"u+x,go-r", S_IFREG | 0644, 0700},
                                                            {"u=rwX,go=rX", S_IFREG | 0600, 0644},
                                                            {"u=rwX,go=rX", S_IFREG | 0700, 0755},
                                                            {"u=rwX,go=rX", S_IFDIR | 0600, 0755},
                                                            {"g=u,o=", S_IFREG | 0644, 0660},
                                                            {"g+s-w,+t", S_IFDIR | 0775, 03755}}) {
    EXPECT_EQ(ModeChange(text).apply(before), (before & S_IFMT) | after) << text;
  }
  EXPECT_EQ(ModeChange().apply(S_IFREG | 0640), S_IFREG | 0640U);
  for (const char* text : {"", "8", "17777", "x", "u+q", "z+x", "u+x,"})
    test::expect_error(ErrorCode::kDamaged, "is not a mode", [&] { ModeChange{text}; });
}

TEST(Secret, IsFoundWhereverItLiesInAFile) {
  const test::Scratch scratch;
  const Secret secret{"correct horse battery\n"};
  for (const size_t offset : {size_t{0}, size_t{4 * kMiB - 5}, size_t{4 * kMiB}}) {
    write_file_atomically(scratch / "f", std::string(offset, '\0') + "correct horse battery",
                          Durability::kCrash);
    EXPECT_TRUE(holds_secret(scratch / "f", secret)) << offset;
  }
  EXPECT_FALSE(holds_secret(scratch / "f", {"correct horse staple"}));
  EXPECT_FALSE(holds_secret(scratch / "f", {"horse"}));
}

TEST(Secret, IsHiddenLineByLine) {
  const Secrets secrets{{"a", {"pass"}}, {"b", {"password\r\n1\n****\n"}}};
  EXPECT_EQ(SecretMask(secrets).hide("1 password, pass ****"), "1 ***, *** ***");
}

TEST(Secret, AWrongDescriptionIsNotRepeated) {
  try {
    load_secret("token=hunter2");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "write id=ID,src=FILE or id=ID,env=VARIABLE");
  }
}

}  // namespace
}  // namespace aenv::build
