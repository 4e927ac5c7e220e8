// What LocalService does with images and snapshots.

#include "unit/service/support.h"

namespace aenv::service {
namespace {

using test::expect_error;
using testing::ElementsAre;
using testing::IsEmpty;

class StoredRecords : public ServiceTest {
 protected:
  std::optional<store::RecordId> id_of(const std::string& word, Lookup lookup) {
    const auto entry = for_clients_.look_up(word, lookup);
    return entry ? std::optional(entry->id) : std::nullopt;
  }

  void remove(const std::string& ref) {
    for_clients_.remove_records({for_clients_.plan_removals({ref}).at(0).value()});
  }

  // An engine that makes an image whose user is the source, and contacts nothing.
  static store::RecordId fake_pull(LocalService& /*service*/, store::Workspace& workspace,
                                   const PullRequest& request, Progress& /*progress*/) {
    return workspace.publish_record({.defaults = {.user = request.source}});
  }

  const store::RecordId image_ = add_record({"base", "alias"}).id;
  LocalService pulling_ = service_for(Audience::kClients, {.pull = fake_pull});
};

TEST_F(StoredRecords, EachKindOfLookupTakesOnlyItsOwnWords) {
  for (const std::string& word : {std::string("base"), image_.hex(), image_.short_hex()}) {
    EXPECT_EQ(id_of(word, Lookup::kRef), image_) << word;
    EXPECT_EQ(id_of(word, Lookup::kName) == image_, word == "base") << word;
    EXPECT_EQ(id_of(word, Lookup::kId) == image_, word == image_.hex()) << word;
  }
  for (const Lookup lookup : {Lookup::kRef, Lookup::kName, Lookup::kId})
    EXPECT_EQ(id_of(sha256("absent").hex(), lookup), std::nullopt);
  expect_error(ErrorCode::kNotFound, "'absent'", [&] { for_clients_.resolve("absent"); });
}

TEST_F(StoredRecords, AListingReportsADamagedRecordAndGivesTheRest) {
  const store::RecordId snapshot = add_record({}, "root", store::GuestState()).id;
  const store::RecordId damaged = add_record({}, "damaged").id;
  write_file_atomically(store::find_record_file(store_, damaged).value(), "{");
  const auto has_id = [](const store::RecordId& id) { return testing::Field(&store::Entry::id, id); };
  const Records all = for_clients_.list_records(true);
  EXPECT_THAT(all.entries, ElementsAre(has_id(image_), has_id(snapshot)));
  EXPECT_THAT(all.problems, ElementsAre(testing::HasSubstr(damaged.short_hex())));
  EXPECT_THAT(for_clients_.list_records(false).entries, ElementsAre(has_id(snapshot)));
}

// Catalog's own plan_removals is the one that a cluster's catalog uses.
TEST_F(StoredRecords, BothWaysOfPlanningRemovalsAgreeAndRemoveNothing) {
  const store::RecordId snapshot = add_record({"snap"}, "root", store::GuestState()).id;
  const store::RecordId damaged = add_record({"bad"}, "damaged").id;
  write_file_atomically(store::find_record_file(store_, damaged).value(), "{");
  const std::vector<std::string> refs{"alias", "absent", image_.hex(), "snap", "bad"};
  const std::vector<std::optional<store::Removal>> expected{
      store::Removal{image_, false, {"alias"}, false}, std::nullopt,
      store::Removal{image_, false, {"alias", "base"}, true}, store::Removal{snapshot, true, {"snap"}, true},
      store::Removal{damaged, false, {"bad"}, true}};
  EXPECT_EQ(to_json_text(for_clients_.plan_removals(refs)), to_json_text(expected));
  EXPECT_EQ(to_json_text(catalog_->Catalog::plan_removals(refs)), to_json_text(expected));
  EXPECT_EQ(for_clients_.list_names().size(), 3U);
}

TEST_F(StoredRecords, ARecordGoesWithItsLastName) {
  remove("alias");
  EXPECT_THAT(for_clients_.list_names().at(image_), ElementsAre("base"));
  remove("base");
  EXPECT_EQ(id_of(image_.hex(), Lookup::kId), std::nullopt);
}

TEST_F(StoredRecords, OnlyAnUnnamedForkPointIsRemovedAsOne) {
  const auto add_snapshot = [&](const std::vector<std::string>& names, const std::string& taken_of) {
    return add_record(names, "root", store::GuestState{.vm = taken_of}).id;
  };
  const store::RecordId point = add_snapshot({}, "0123456789abcdef for forks 01");
  const store::RecordId named = add_snapshot({"kept"}, "0123456789abcdef for forks 02");
  for (const store::RecordId& id : {point, point, named}) for_clients_.remove_fork_point(id);
  EXPECT_EQ(id_of(point.hex(), Lookup::kId), std::nullopt);
  EXPECT_EQ(id_of("kept", Lookup::kName), named);
  for (const store::RecordId& id : {image_, add_snapshot({}, "0123456789abcdef")}) {
    expect_error(ErrorCode::kUsage, "not a snapshot that was taken for forks",
                 [&] { for_clients_.remove_fork_point(id); });
    EXPECT_EQ(id_of(id.hex(), Lookup::kId), id);
  }
}

TEST_F(StoredRecords, APullMovesItsName) {
  const store::RecordId id = pulling_.pull({.source = "registry.test/app", .name = "base"}, no_progress());
  EXPECT_EQ(pulling_.resolve("base").id, id);
  EXPECT_EQ(pulling_.resolve("base").record.defaults.user, "registry.test/app");
  EXPECT_EQ(pulling_.resolve("alias").id, image_);
}

TEST_F(StoredRecords, APullWithoutRefreshTakesWhatIsKnownAndNeedsNoRoom) {
  EXPECT_EQ(pulling_.pull({.source = "base", .refresh = false}, no_progress()), image_);
  EXPECT_THAT(calls(), IsEmpty());
  EXPECT_NE(pulling_.pull({.source = "base"}, no_progress()), image_);
}

TEST_F(StoredRecords, OnlyTheOperatorPullsFromTheHostsFiles) {
  const PullRequest request{.source = "oci:layout"};
  expect_error(ErrorCode::kUsage, "refused on a server", [&] { pulling_.pull(request, no_progress()); });
  const store::RecordId id =
      service_for(Audience::kOperator, {.pull = fake_pull}).pull(request, no_progress());
  EXPECT_EQ(pulling_.resolve(id.hex()).record.defaults.user, "oci:layout");
}

TEST_F(StoredRecords, AProgramWithoutTheEngineCannotPull) {
  expect_error(ErrorCode::kFailed, "cannot pull",
               [&] { for_operator_.pull({.source = "app"}, no_progress()); });
}

TEST_F(StoredRecords, NothingIsMadeUnderABadNameOrOnAFullDisk) {
  const vm::VmId id = add_vm(test::paused_vm());
  log_.failures = {{"check_disk_room", ErrorCode::kLowDiskSpace},
                   {"check_disk_room_for_snapshot", ErrorCode::kLowDiskSpace}};
  for (const auto& make : std::vector<std::function<void(const char*)>>{
           [&](const char* name) { pulling_.snapshot(id, name, {}, no_progress()); },
           [&](const char* name) { pulling_.recover_disk(id, "/", name, no_progress()); },
           [&](const char* name) { pulling_.squash(image_, name, no_progress()); },
           [&](const char* name) { pulling_.pull({.source = "app", .name = name}, no_progress()); }}) {
    expect_error(ErrorCode::kUsage, "cannot be a name", [&] { make("-new"); });
    expect_error(ErrorCode::kLowDiskSpace, "check_disk_room", [&] { make("new"); });
  }
  EXPECT_EQ(pulling_.list_records(true).entries.size(), 1U);
  EXPECT_EQ(id_of("new", Lookup::kName), std::nullopt);
}

}  // namespace
}  // namespace aenv::service
