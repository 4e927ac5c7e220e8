#include <random>

#include "base/sha256.h"
#include "storage/store/check.h"
#include "storage/store/collection.h"
#include "storage/store/removal.h"
#include "storage/store/settings.h"
#include "storage/store/workspace.h"
#include "unit/support.h"

namespace aenv::store {
namespace {

using test::expect_error;

class StoreTest : public testing::Test {
 protected:
  // The store never looks inside a layer, so any text will do.
  static LayerRef add_layer(Workspace& workspace, const std::string& content) {
    const NewLayer layer{workspace.folder() / random_hex(8), sha256(content)};
    write_file_atomically(layer.file, content, Durability::kCrash);
    workspace.publish_layers({&layer, 1});
    return {layer.digest, content.size()};
  }

  RecordId add_image(const std::vector<std::string>& contents) {
    Workspace workspace(store_);
    Record record;
    for (const std::string& content : contents) record.disk.push_back(add_layer(workspace, content));
    return workspace.publish_record(record);
  }

  // A file that keeps one new layer, as a VM's record or a cached boot does.
  void add_mention(const Path& file, const std::string& content) {
    Workspace workspace(store_);
    make_directories(file.parent_path());
    write_file_atomically(file, '"' + add_layer(workspace, content).digest.to_string() + '"',
                          Durability::kCrash);
  }

  bool has_layer(const std::string& content) { return path_exists(store_.layer_path(sha256(content))); }
  Collection collect_all() { return collect(store_, {.older_than = WallClock::duration()}); }

  Settings settings_from(std::string_view yaml) {
    write_file_atomically(store_.root() / "config.yaml", yaml);
    return Settings::load(store_);
  }

  test::Scratch scratch_;
  Store store_ = Store::open(scratch_ / "state");
};

TEST(Record, KeepsItsIdWhereverItCameFromAndSkipsFieldsThatItDoesNotKnow) {
  Record record{.disk = {{sha256("a"), 1, "RUN a"}}, .guest = GuestState{.memory = {{sha256("m"), 2}}}};
  const std::string text = encode_record(record);
  EXPECT_EQ(encode_record(decode_record(text)), text);
  EXPECT_EQ(decode_record("{\"later\": 1," + text.substr(1)).disk, record.disk);
  record.origin.source = "elsewhere";
  EXPECT_EQ(id_of_record(encode_record(record)), id_of_record(text));
  record.defaults.user = "other";
  EXPECT_NE(id_of_record(encode_record(record)), id_of_record(text));
  expect_error(ErrorCode::kDamaged, "disk", [] { decode_record("{\"format\": 1}"); });
  expect_error(ErrorCode::kFailed, "upgrade aenv", [] { decode_record("{\"format\": 2}"); });
}

TEST_F(StoreTest, ANameIsAnyPrintableWordAndNeverAPath) {
  const RecordId id = add_image({"a"});
  for (const char* name : {"a/../../b", "100%2F", "größe:1.0"}) {
    set_name(store_, name, id);
    EXPECT_EQ(resolve(store_, name).id, id);
  }
  EXPECT_THAT(list_names(store_)[id], testing::UnorderedElementsAre("a/../../b", "100%2F", "größe:1.0"));
  for (const std::string& name :
       std::vector<std::string>{"", "..", "-f", "a\nb", std::string(300, 'x'), id.hex()}) {
    expect_error(ErrorCode::kUsage, "cannot be a name", [&] { set_name(store_, name, id); });
  }
  EXPECT_EQ(try_resolve(store_, "../format"), std::nullopt);
  EXPECT_EQ(try_resolve(store_, ""), std::nullopt);
}

TEST_F(StoreTest, AShortNameWinsOverAnIdThatBeginsWithIt) {
  const RecordId named = add_image({"a"});
  const std::string other = add_image({"b"}).hex();
  set_name(store_, other.substr(0, 2), named);
  EXPECT_EQ(resolve(store_, other.substr(0, 2)).id, named);
}

TEST_F(StoreTest, ARecordIsNeverPublishedWithoutItsLayers) {
  expect_error(ErrorCode::kDamaged, "is missing", [&] {
    Workspace(store_).publish_record({.disk = {{sha256("a"), 1}}});
  });
  EXPECT_TRUE(list_ids(store_.images()).empty());
}

TEST_F(StoreTest, ALeaseKeepsLayersAndRecordsUntilItsWorkEnds) {
  const RecordId id = add_image({"of a record"});
  {
    Workspace workspace(store_);
    add_layer(workspace, "new");
    workspace.lease({&id, 1});
    EXPECT_TRUE(collect_all().removed.empty());
  }
  EXPECT_EQ(collect_all().removed.size(), 3U);
  EXPECT_FALSE(has_layer("new") || has_layer("of a record"));
}

TEST_F(StoreTest, TheLayersOfAPullThatWasCutShortWaitForTheRetry) {
  {
    Workspace workspace(store_);
    add_layer(workspace, "new");
  }
  EXPECT_TRUE(collect(store_, {}).removed.empty());
}

TEST_F(StoreTest, ACachedBootGoesOnlyWithItsRecordOrToMakeRoom) {
  const RecordId id = add_image({"disk"});
  set_name(store_, "kept", id);
  add_mention(store_.derived_from(id) / "boot.json", "memory");
  collect_all();
  EXPECT_TRUE(has_layer("memory"));
  collect(store_, {.max_size_bytes = 0});
  EXPECT_TRUE(has_layer("memory"));
  collect(store_, {.older_than = WallClock::duration(), .max_size_bytes = 0});
  EXPECT_FALSE(has_layer("memory") || path_exists(store_.derived_from(id)));
  EXPECT_TRUE(has_layer("disk"));
}

TEST_F(StoreTest, RepairDropsACachedBootThatIsDamaged) {
  const RecordId id = add_image({"disk"});
  add_mention(store_.derived_from(id) / "boot.json", "memory");
  write_file_atomically(store_.layer_path(sha256("memory")), "other");
  const CheckResult result = check(store_, {.repair = true}, no_progress());
  ASSERT_EQ(result.problems.size(), 1U);
  EXPECT_TRUE(result.problems[0].solved);
  EXPECT_FALSE(path_exists(store_.derived_from(id)));
  EXPECT_TRUE(check(store_, {}, no_progress()).problems.empty());
}

TEST_F(StoreTest, CollectionKeepsExactlyWhatIsReachable) {
  std::mt19937 random(1);
  std::map<std::string, std::vector<std::string>> roots;  // by name, or by VM
  for (int step = 0; step < 120; ++step) {
    const std::string key = fmt::format("key{}", random() % 4);
    const std::vector layers{std::to_string(random() % 12), std::to_string(random() % 12)};
    const auto action = random() % 4;
    if (action == 0) {
      add_image(layers);
    } else if (action == 1) {
      set_name(store_, key, add_image(roots[key] = layers));
    } else if (action == 2) {
      add_mention(store_.vms() / key / "vm.json", layers[0]);
      roots["vm " + key] = {layers[0]};
    } else if (roots.erase(key) != 0) {
      IdIndex ids(store_);
      apply_removals(store_, {plan_removal(store_, key, list_names(store_), ids)});
    }
    if (step % 5 != 0) continue;
    const uint64_t foretold =
        collect(store_, {.older_than = WallClock::duration(), .dry_run = true}).freed_bytes;
    ASSERT_EQ(collect_all().freed_bytes, foretold);
    std::set<std::string> expected;
    for (const auto& root : roots) {
      for (const std::string& content : root.second) expected.insert(sha256(content).hex());
    }
    ASSERT_THAT(list_directory(store_.layers()), testing::ElementsAreArray(expected)) << step;
    ASSERT_TRUE(check(store_, {}, no_progress()).problems.empty());
  }
}

TEST_F(StoreTest, SettingsReadAsUsersSaveThemAndTheEnvironmentWins) {
  const Settings settings = settings_from(
      "\xef\xbb\xbf# note\r\nBoot_Timeout: 3.10\r\nallowed-registries: [a, b]\r\nwrite-tracking: No\r\n");
  EXPECT_EQ(settings.find("boot-timeout").value().value, "3.10");
  EXPECT_THAT(settings.find("allowed-registries").value().as_list(), testing::ElementsAre("a", "b"));
  EXPECT_FALSE(settings.find("write-tracking").value().as_boolean());
  ::setenv("AENV_BOOT_TIMEOUT", "5", 1);
  EXPECT_EQ(settings.find("boot-timeout").value().origin, "AENV_BOOT_TIMEOUT");
  ::unsetenv("AENV_BOOT_TIMEOUT");
}

TEST_F(StoreTest, AMistakeInTheSettingsIsNamedWithItsLine) {
  expect_error(ErrorCode::kDamaged, "line 2: unknown setting 'memroy'",
               [&] { settings_from("cpus: 1\nmemroy: 1G\n"); });
  expect_error(ErrorCode::kDamaged, "line 2: 'cpus' is set twice",
               [&] { settings_from("cpus: 1\ncpus: 2\n"); });
  expect_error(ErrorCode::kDamaged, "line 1: expected", [&] { settings_from("cpus=1\n"); });
  expect_error(ErrorCode::kDamaged, "config.yaml line", [&] { settings_from("cpus: [1\n"); });
}

}  // namespace
}  // namespace aenv::store
