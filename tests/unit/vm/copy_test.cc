#include <sys/stat.h>

#include <csignal>
#include <random>
#include <thread>

#include "guest/archive/sync_stream.h"
#include "image/inspect/tree.h"
#include "storage/store/copy_cache.h"
#include "unit/support.h"
#include "vm/ops/copy_layers.h"

namespace aenv::vm {
namespace {

namespace fs = std::filesystem;
using test::expect_error;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Each path of a tree, with all that a copy has to keep of it.
using TreeFacts = std::map<std::string, std::string>;

void put_text(const Path& path, std::string_view text) {
  make_directories(path.parent_path());
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC).get(), as_bytes(text), "a test's file");
}

std::string facts_text(bool is_link, uint32_t mode, int64_t seconds, int64_t nanoseconds, uint64_t links,
                       const std::string& content) {
  if (is_link) return "link to " + content;
  return fmt::format("{:o} {}.{} {} {}", mode & ALLPERMS, seconds, nanoseconds, links, content);
}

TreeFacts facts_on_host(const Path& top) {
  TreeFacts facts;
  for (const auto& entry : fs::recursive_directory_iterator(top)) {
    struct stat status {};
    EXPECT_EQ(::lstat(entry.path().c_str(), &status), 0);
    const bool is_file = S_ISREG(status.st_mode);
    facts[entry.path().native().substr(top.native().size())] =
        facts_text(S_ISLNK(status.st_mode), status.st_mode, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                   is_file ? status.st_nlink : 0,
                   is_file                   ? read_file(entry.path())
                   : S_ISLNK(status.st_mode) ? fs::read_symlink(entry.path()).native()
                                             : "");
  }
  return facts;
}

TreeFacts facts_on_disk(const std::vector<Path>& layers) {
  inspect::FileSystem disk(layer::Stack::open(layers));
  TreeFacts facts;
  for (const inspect::File& file :
       inspect::list(disk, inspect::find(disk, "/", inspect::Follow::kNoLinks), true)) {
    const inspect::Inode& inode = file.inode;
    std::string content(file.is_directory() ? 0 : inode.size_bytes, '\0');
    disk.read(disk.placement(inode), 0, as_mutable_bytes(content));
    facts[file.path] = facts_text(inode.type == inspect::FileType::kSymlink, inode.permissions,
                                  inode.modified_seconds, inode.modified_nanoseconds,
                                  inode.type == inspect::FileType::kFile ? inode.links : 0, content);
    EXPECT_EQ(std::pair(inode.uid, inode.gid), std::pair(70'000U, 50U)) << file.path;
  }
  return facts;
}

// Makes one change of any kind. There are few names, so that files often take the place of others.
void change_at_random(const Path& top, std::mt19937& random) {
  const auto pick = [&] {
    Path path = top;
    for (auto depth = 1 + random() % 3; depth > 0; --depth) {
      if (!fs::is_directory(fs::symlink_status(path))) break;
      path /= std::array{"a", "a b", "a-b", "\xff\n"}[random() % 4];
    }
    return path;
  };
  const Path path = pick();
  const Path other = pick();
  const bool is_file = fs::is_regular_file(fs::symlink_status(path));
  const auto kind = random() % 9;
  if (kind == 0 && is_file) return fs::permissions(path, static_cast<fs::perms>(0600 | random() % 0200));
  if (kind == 1 && is_file) return put_text(path, std::string(size_of(path), static_cast<char>(random())));
  if (kind < 4 && fs::is_directory(fs::symlink_status(path))) return;
  remove_tree(path);
  if (kind < 4) {
    make_directories(path);
  } else if (kind == 4) {
    fs::create_symlink(std::string(1 + random() % 100, 'x'), path);
  } else if (kind == 5 && fs::is_regular_file(fs::symlink_status(other))) {
    fs::create_hard_link(other, path);
  } else if (kind < 8) {
    put_text(path, std::string(random() % 4 == 0 ? random() % 400'000 : random() % 5000,
                               static_cast<char>(random())));
  }
}

class Copy : public ::testing::Test {
 protected:
  Copy() {
    std::signal(SIGPIPE, SIG_IGN);
    make_directories(source_);
  }

  void sync(const SyncOptions& options = {}) {
    sync_tree({.path = source_}, {.path = copy_}, options, no_progress());
  }

  static guest::Listing listing_of(const Path& top, guest::ListingOf side = guest::ListingOf::kSource) {
    return guest::unpack_listing(guest::list_tree(top, {side}));
  }

  std::vector<std::string> planned_paths() {
    std::vector<std::string> paths;
    const auto plan =
        guest::plan_sync(listing_of(source_), listing_of(copy_, guest::ListingOf::kDestination), {});
    for (const guest::ListedEntry& entry : plan.entries) paths.push_back(entry.path);
    return paths;
  }

  std::vector<Path> make_layers(const std::string& packed_listing) {
    std::vector<Path> paths;
    for (const auto& [file, size] :
         make_copy_layers({source_, {}, packed_listing}, {70'000, 50}, place_).layers)
      paths.push_back(place_.folder() / file);
    return paths;
  }
  std::vector<Path> make_layers() { return make_layers(guest::list_tree(source_, {})); }

  const test::Scratch scratch_;
  const Path source_ = scratch_ / "source";
  const Path copy_ = scratch_ / "copy";
  const store::Store store_ = store::Store::open(scratch_ / "state");
  const LayerPlace place_{store_, scratch_.path()};
};

TEST_F(Copy, SyncsAndDisksFollowRandomChanges) {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    if (round > 0) change_at_random(copy_, random);
    // Two files that got one size within one tick of the clock would count as equal.
    std::this_thread::sleep_for(Milliseconds(11));
    for (int change = 0; change < 8; ++change) change_at_random(source_, random);
    sync({.removes_extra_files = true});
    const TreeFacts expected = facts_on_host(source_);
    ASSERT_TRUE(facts_on_host(copy_) == expected) << "round " << round;
    ASSERT_THAT(planned_paths(), IsEmpty()) << "round " << round;
    const std::vector<Path> layers = make_layers();
    ASSERT_TRUE(facts_on_disk(layers) == expected) << "round " << round;
    ASSERT_LE(layers.size(), 4);
  }
}

TEST_F(Copy, OnlyWhatDiffersIsPlanned) {
  for (const char* name : {"a/1", "a/2", "b/1"}) put_text(source_ / name, "old");
  sync();
  put_text(source_ / "a/2", "new");
  EXPECT_THAT(planned_paths(), ElementsAre("a", "a/2"));
}

TEST_F(Copy, ExtraFilesGoOnlyOnRequestAndExcludedOnesNever) {
  put_text(source_ / "file", "text");
  put_text(source_ / "new.o", "text");
  for (const char* name : {"extra/file", "extra/old.o", "gone/file"}) put_text(copy_ / name, "text");
  sync({.exclusions = guest::Exclusions({"*.o"})});
  EXPECT_THAT(list_directory(copy_), ElementsAre("extra", "file", "gone"));
  sync({.removes_extra_files = true, .exclusions = guest::Exclusions({"*.o"})});
  EXPECT_THAT(list_directory(copy_), ElementsAre("extra", "file"));
  EXPECT_THAT(list_directory(copy_ / "extra"), ElementsAre("old.o"));
}

TEST_F(Copy, PatternsAreThoseOfGitignore) {
  const auto matches = [](const char* pattern, const char* path, bool is_folder = false) {
    return guest::Exclusions({pattern}).matches(path, is_folder);
  };
  EXPECT_TRUE(matches("*.o", "a/b/.c.o"));
  EXPECT_TRUE(matches("/out", "out"));
  EXPECT_FALSE(matches("./out", "a/out"));
  EXPECT_FALSE(matches("a/*.o", "a/b/c.o"));
  EXPECT_TRUE(matches("a/**/c.o", "a/c.o"));
  EXPECT_TRUE(matches("**/b/c", "b/a/b/c"));
  EXPECT_FALSE(matches("a/**", "a", true));
  EXPECT_TRUE(matches("out/", "a/out", true));
  EXPECT_FALSE(matches("out/", "a/out"));
  for (const char* useless : {"", "/", "!a", "../a"})
    expect_error(ErrorCode::kUsage, "--exclude", [&] { guest::Exclusions({useless}); });
  const guest::Exclusions state = exclusions_for(source_, {}, {source_ / "x/[state]"});
  EXPECT_TRUE(state.matches("x/[state]", true));
  EXPECT_THAT(exclusions_for(source_, {}, {copy_}).patterns(), IsEmpty());
}

TEST_F(Copy, HolesStayHoles) {
  const UniqueFd file = open_file(source_ / "sparse", O_WRONLY | O_CREAT);
  pwrite_all(file.get(), as_bytes("end"), 8 * kGiB, "a test's file");
  sync();
  struct stat status {};
  ASSERT_EQ(::stat((copy_ / "sparse").c_str(), &status), 0);
  EXPECT_EQ(status.st_size, 8 * kGiB + 3);
  EXPECT_LT(status.st_blocks, 1000);
  EXPECT_LT(size_of(make_layers().at(0)), 2 * kMiB);
}

TEST_F(Copy, AFileThatChangesAfterTheListingIsNamedAndHoldsUpNoOther) {
  put_text(source_ / "busy", "one");
  put_text(source_ / "quiet", "text");
  make_layers();
  put_text(source_ / "busy", "two");
  const std::string packed = guest::list_tree(source_, {});
  put_text(source_ / "busy", "three");
  expect_error(ErrorCode::kRetry, "source/busy changed while", [&] { make_layers(packed); });
  EXPECT_EQ(facts_on_disk(make_layers()), facts_on_host(source_));

  const guest::SyncPlan plan = guest::plan_sync(guest::unpack_listing(packed), {}, {});
  std::string stream;
  const auto sink = [&](ByteView bytes) { stream += as_text(bytes); };
  guest::send_plan(plan, sink);
  expect_error(ErrorCode::kRetry, "source/busy changed while",
               [&] { guest::send_contents(source_, plan, sink); });
  guest::receive_sync(make_memory_file("stream", as_bytes(stream)).get(), copy_, {});
  EXPECT_THAT(list_directory(copy_), ElementsAre("quiet"));
}

TEST_F(Copy, AHostTreeGivesEveryReceiverTheSameFiles) {
  put_text(source_ / "file", "first");
  HostTree tree(source_, {});
  tree.send({.path = copy_}, "", guest::TrustedTimes::kAll, no_progress());
  put_text(source_ / "file", "second");
  tree.send({.path = scratch_ / "other"}, "", guest::TrustedTimes::kAll, no_progress());
  EXPECT_EQ(read_file(scratch_ / "other/file"), "first");
}

TEST_F(Copy, NothingIsReadThroughAFolderThatHasBecomeALink) {
  put_text(source_ / "d/key", "decoy");
  put_text(scratch_ / "private/key", "taken");
  const guest::Listing listing = listing_of(source_);
  remove_tree(source_ / "d");
  fs::create_symlink(scratch_ / "private", source_ / "d");
  expect_error(ErrorCode::kRetry, "d/key changed", [&] {
    guest::send_content(source_, listing.back(), [](ByteView bytes) { ADD_FAILURE() << as_text(bytes); });
  });
}

TEST_F(Copy, OnlyANameThatIsCopiedCountsAsAChangeOfItsFolder) {
  // These take more than one chunk, so the sink is called during the listing.
  for (int i = 0; i < 300; ++i) put_text(source_ / (std::string(200, 'n') + std::to_string(i)), "");
  const auto list_while_making = [&](const char* name) {
    fs::last_write_time(source_, fs::last_write_time(source_) - std::chrono::hours(1));
    guest::list_tree(source_, {guest::ListingOf::kSteadySource, guest::Exclusions({"*.swp"})},
                     [&](ByteView) { put_text(source_ / name, ""); });
  };
  list_while_making("file.swp");
  expect_error(ErrorCode::kRetry, "source changed while", [&] { list_while_making("file"); });
}

TEST_F(Copy, ASocketIsNamed) {
  ASSERT_EQ(::mknod((source_ / "agent.sock").c_str(), S_IFSOCK | 0600, 0), 0);
  expect_error(ErrorCode::kFailed, "agent.sock is a socket", [&] { sync(); });
  sync({.exclusions = guest::Exclusions({"*.sock"})});
}

TEST_F(Copy, TheNextDiskStoresOnlyTheChangeAndShowsAnEditThatKeepsSizeAndTime) {
  put_text(source_ / "large", std::string(8 * kMiB, 'x'));
  put_text(source_ / "small", "old");
  const std::vector<Path> first = make_layers();
  EXPECT_EQ(make_layers().size(), 1);
  const auto time = fs::last_write_time(source_ / "small");
  put_text(source_ / "small", "new");
  fs::last_write_time(source_ / "small", time);
  const std::vector<Path> second = make_layers();
  ASSERT_EQ(second.size(), 2);
  EXPECT_TRUE(fs::equivalent(first[0], second[0]));
  EXPECT_LT(size_of(second[1]), 100 * kKiB);
  EXPECT_THAT(facts_on_disk(second).at("/small"), ::testing::EndsWith("new"));
}

TEST_F(Copy, ADamagedCacheIsMadeAnew) {
  put_text(source_ / "file", "text");
  make_layers();
  const Path entry = store::cached_copy_folder(store_, store::list_cached_copies(store_).at(0).key);
  for (const bool of_listing : {false, true}) {
    for (const std::string& name : list_directory(entry)) {
      if ((name == "listing") == of_listing) fs::resize_file(entry / name, size_of(entry / name) - 1);
    }
    EXPECT_EQ(facts_on_disk(make_layers()), facts_on_host(source_));
  }
  EXPECT_EQ(list_directory(entry).size(), 2);
}

TEST_F(Copy, APublishedDiskHasNothingOfAnEarlierCopy) {
  put_text(source_ / "token", "the old token");
  make_layers();
  remove_tree(source_ / "token");
  put_text(source_ / "file", "text");
  Checkpoint checkpoint{.disks = {{.role = store::DiskRole::kCopy}}};
  Chain& layers = checkpoint.disks[0].layers;
  for (const Path& path : make_layers())
    layers.push_back({.file = path.filename(), .size_bytes = size_of(path), .created_by = "--copy"});
  ASSERT_NE(read_file(place_.path_of(layers.at(0))).find("the old token"), std::string::npos);
  merge_copy_layers(checkpoint, place_, no_progress());
  ASSERT_EQ(layers.size(), 1);
  EXPECT_EQ(read_file(place_.path_of(layers[0])).find("token"), std::string::npos);
  EXPECT_EQ(facts_on_disk(place_.paths_of(layers)), facts_on_host(source_));
}

TEST_F(Copy, ADiskNeverHidesOrLiesOnAnotherMount) {
  const Checkpoint checkpoint{.disks = {{"/"}, {"/data/db"}}};
  for (const char* path : {"/data", "/data/db", "/data/db/x", "/tmp", "/run/x", "/"})
    EXPECT_FALSE(may_mount_copy_at(path, checkpoint)) << path;
  for (const char* path : {"/src", "/data/dbx", "/tmp/x"})
    EXPECT_TRUE(may_mount_copy_at(path, checkpoint)) << path;
}

// A listing as a guest might send it. Each entry is a depth, a name and a mode.
std::string forged_listing(const std::vector<std::tuple<uint64_t, std::string, mode_t>>& entries) {
  std::string bytes;
  for (const auto& [depth, name, mode] : entries) {
    guest::pack_number(bytes, depth);
    guest::pack_text(bytes, name);
    guest::pack_status(bytes, {.mode = mode});
    if (S_ISLNK(mode)) guest::pack_text(bytes, "..");
  }
  return bytes;
}

TEST_F(Copy, AListingCannotLeadOutOfItsTreeOrIntoWhatIsExcluded) {
  const auto expect_refused = [](std::vector<std::tuple<uint64_t, std::string, mode_t>> entries) {
    entries.insert(entries.begin(), {0, "", S_IFDIR});
    expect_error(ErrorCode::kDamaged, "impossible entry",
                 [&] { guest::unpack_listing(forged_listing(entries)); });
  };
  for (const std::string& name : std::vector<std::string>{"..", ".", "", "a/b", "/etc", {"a\0b", 3}})
    expect_refused({{1, name, S_IFREG}});
  expect_refused({{1, "link", S_IFLNK}, {2, "file", S_IFREG}});
  expect_refused({{1, "twice", S_IFLNK}, {1, "twice", S_IFDIR}});
  expect_refused({{0, "", S_IFLNK}});
  const std::string hooks = forged_listing({{0, "", S_IFDIR}, {1, ".git", S_IFDIR}, {2, "hook", S_IFREG}});
  EXPECT_EQ(guest::unpack_listing(hooks, guest::Exclusions({".git"})).size(), 1);
  expect_error(ErrorCode::kDamaged, "cut short",
               [&] { guest::unpack_listing(hooks.substr(0, hooks.size() - 1)); });
}

TEST_F(Copy, ALinkInTheDestinationIsReplacedAndNeverFollowed) {
  put_text(scratch_ / "outside/kept", "text");
  fs::create_symlink(scratch_ / "outside", source_ / "x");
  sync();
  remove_tree(source_ / "x");
  put_text(source_ / "x/new", "text");
  sync({.removes_extra_files = true});
  EXPECT_THAT(list_directory(scratch_ / "outside"), ElementsAre("kept"));
  EXPECT_EQ(facts_on_host(copy_), facts_on_host(source_));

  // The link takes the folder's place between the listing and the removal.
  remove_tree(copy_ / "x");
  fs::create_symlink(scratch_ / "outside", copy_ / "x");
  std::string stream;
  guest::send_plan({.removals = {"x/kept"}}, [&](ByteView bytes) { stream += as_text(bytes); });
  expect_error(ErrorCode::kFailed, "x/kept",
               [&] { guest::receive_sync(make_memory_file("stream", as_bytes(stream)).get(), copy_, {}); });
  EXPECT_THAT(list_directory(scratch_ / "outside"), ElementsAre("kept"));
}

TEST_F(Copy, TheHostGetsNoSetIdFileAndKeepsTheModeOfItsFolder) {
  put_text(source_ / "program", "text");
  fs::permissions(source_ / "program", static_cast<fs::perms>(06755));
  fs::permissions(source_, fs::perms::all);
  make_directories(copy_, 0700);
  sync();
  EXPECT_EQ(fs::status(copy_ / "program").permissions(), static_cast<fs::perms>(0755));
  EXPECT_EQ(fs::status(copy_).permissions(), fs::perms::owner_all);
  EXPECT_THAT(planned_paths(), IsEmpty());
}

}  // namespace
}  // namespace aenv::vm
