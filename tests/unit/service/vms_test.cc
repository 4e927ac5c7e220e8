// What LocalService does with VMs that exist.

#include "service/hidden.h"
#include "unit/service/support.h"

namespace aenv::service {
namespace {

using namespace std::chrono_literals;
using test::expect_error;
using testing::ElementsAre;
using testing::IsEmpty;

class ExistingVms : public ServiceTest {
 protected:
  vm::VmId add_sleeping_vm() {
    vm::VmRecord record = test::paused_vm();
    record.lifetime.paused_by = vm::PauseCause::kIdle;
    return add_vm(record);
  }

  // Each of these brings a sleeping VM back.
  std::vector<std::function<void()>> ways_to_wake(const vm::VmId& id) {
    return {[this, id] { for_clients_.resume(id, no_progress()); },
            [this, id] { for_clients_.resume(id, 1h, no_progress()); }, [this, id] { for_clients_.wake(id); },
            [this, id] { for_clients_.connect(id); }, [this, id] { for_clients_.connector_for(id)(); }};
  }

  std::string stored_record(const vm::VmId& id) { return read_file(vm::VmFolder(store_, id).record_file()); }

  static std::vector<std::string> names_in(LocalService& service, Listing listing = Listing::kAsFound) {
    std::vector<std::string> names;
    for (const VmInfo& info : service.list_vms(listing, no_progress())) names.push_back(info.name);
    return names;
  }
};

TEST_F(ExistingVms, ARefusedAdmissionClaimsAndChangesNothingHoweverTheVmIsWoken) {
  const vm::VmId id = add_sleeping_vm();
  const std::string before = stored_record(id);
  log_.failures["admit"] = ErrorCode::kOverloaded;
  for (const auto& wake : ways_to_wake(id)) {
    expect_error(ErrorCode::kOverloaded, "admit fails", wake);
    EXPECT_THAT(calls(), ElementsAre("admit 1x256M"));
    EXPECT_EQ(stored_record(id), before);
  }
}

TEST_F(ExistingVms, OneThatAnotherNodeHasTakenIsNotResumed) {
  const vm::VmId id = add_sleeping_vm();
  const std::string before = stored_record(id);
  log_.failures["claim"] = ErrorCode::kNotHere;
  for (const auto& wake : ways_to_wake(id)) {
    expect_error(ErrorCode::kNotHere, "claim fails", wake);
    EXPECT_THAT(calls(), ElementsAre("admit 1x256M", "claim", "ticket returned"));
    EXPECT_EQ(stored_record(id), before);
  }
}

// The fake's claim does not lift the fence.
TEST_F(ExistingVms, AFencedOneDoesNotResumeEvenWhenItIsAdmittedAndClaimed) {
  const vm::VmId id = add_sleeping_vm();
  write_file_atomically(vm::VmFolder(store_, id).fence(), "stored\n");
  for (const auto& wake : ways_to_wake(id)) {
    expect_error(ErrorCode::kRetry, "another node may have it", wake);
    EXPECT_THAT(calls(), ElementsAre("admit 1x256M", "claim", "ticket returned"));
  }
}

TEST_F(ExistingVms, OneThatWasPausedOnRequestIsNotWokenByUse) {
  const vm::VmId id = add_vm(test::paused_vm("box"));
  for_clients_.wake(id);
  expect_error(ErrorCode::kFailed, "VM box is paused", [&] { for_clients_.connect(id); });
  EXPECT_THAT(calls(), IsEmpty());
}

TEST_F(ExistingVms, OneThatRunsIsNotAdmittedAgain) {
  const vm::VmRecord record = test::paused_vm();
  const FileLock supervisor = test::add_running_vm(store_, record);
  for_clients_.resume(record.id, no_progress());
  for_clients_.wake(record.id);
  EXPECT_THAT(calls(), IsEmpty());
}

TEST_F(ExistingVms, PausingOneThatSleepsKeepsItPausedAndReleasesIt) {
  const vm::VmId id = add_sleeping_vm();
  for_clients_.pause(id);
  EXPECT_THAT(calls(), ElementsAre("note_pause"));
  EXPECT_FALSE(vm::is_asleep(vm::load_vm(store_, id)));
}

TEST_F(ExistingVms, OneThatCannotBePausedIsNotReleased) {
  vm::VmRecord record = test::paused_vm();
  record.state = vm::VmState::kFailed;
  expect_error(ErrorCode::kFailed, "has failed", [&] { for_clients_.pause(add_vm(record)); });
  EXPECT_THAT(calls(), IsEmpty());
}

TEST_F(ExistingVms, ANewLifetimeIsStoredAndTheOwnershipIsTold) {
  const vm::VmId id = add_vm(test::paused_vm());
  for_clients_.change_lifetime(id, {.ttl = 90s, .on_ttl = vm::Expiry::kRemove});
  EXPECT_THAT(calls(), ElementsAre("note_change"));
  const VmInfo info = for_clients_.describe_vm(id);
  EXPECT_EQ(info.seconds_left(), 90);
  EXPECT_EQ(info.lifetime.on_ttl, vm::Expiry::kRemove);
}

TEST_F(ExistingVms, ANewLimitIsStoredWithTheClientsWordsAndTheOwnershipIsTold) {
  const vm::VmId id = add_vm(test::paused_vm());
  const vm::VmFolder folder(store_, id);
  vm::write_profile(folder, {.variables = {{"A", "b"}}}, Durability::kCrash);
  const net::Policy limit = net::Policy::parse({}, {"all"});
  for_clients_.change_limit(id, limit, {.deny = {"0.0.0.0/0"}});
  EXPECT_THAT(calls(), ElementsAre("note_change"));
  EXPECT_EQ(vm::load_vm(store_, id).network.limit, limit);
  EXPECT_THAT(vm::read_profile(folder).value().egress.deny, ElementsAre("0.0.0.0/0"));
  EXPECT_EQ(vm::read_profile(folder).value().variables.at("A"), "b");
}

TEST_F(ExistingVms, ClientsSeeNeitherPoolMembersNorTheServersOwnVms) {
  add_vm(test::paused_vm("plain"));
  vm::VmRecord helper = test::paused_vm("helper");
  helper.labels[kHiddenLabel] = "data";
  add_vm(helper);
  vm::VmRecord member = test::paused_vm("member");
  member.pool = "base";
  add_vm(member);
  EXPECT_THAT(names_in(for_clients_), ElementsAre("plain"));
  EXPECT_THAT(names_in(for_operator_), ElementsAre("plain", "helper", "member"));
  expect_error(ErrorCode::kNotHere, "has been removed", [&] { for_clients_.describe_vm(member.id); });
  expect_error(ErrorCode::kNotHere, "has been removed", [&] { for_clients_.pause(member.id); });
  EXPECT_EQ(for_operator_.describe_vm(member.id).pool, "base");
}

TEST_F(ExistingVms, AListingLeavesOutThoseThatHaveMoved) {
  add_vm(test::paused_vm("here"));
  ownership_.released.insert(add_vm(test::paused_vm("moved")));
  EXPECT_THAT(names_in(for_clients_), ElementsAre("here"));
  EXPECT_EQ(for_clients_.list_vm_records().size(), 1U);
}

TEST_F(ExistingVms, OnlyAListingWithCleanUpRemovesThoseThatAreOverdue) {
  for (const vm::Expiry on_ttl : {vm::Expiry::kPause, vm::Expiry::kRemove}) {
    vm::VmRecord record = test::paused_vm(std::string(to_string(on_ttl)));
    record.lifetime = test::lifetime_with(-1s, on_ttl);
    add_vm(record);
  }
  EXPECT_THAT(names_in(for_operator_), ElementsAre("pause", "remove"));
  EXPECT_THAT(names_in(for_operator_, Listing::kAfterCleanUp), ElementsAre("pause"));
  EXPECT_EQ(vm::list_vm_ids(store_).size(), 1U);
}

TEST_F(ExistingVms, ForAClientAMissingOneMayBeOnAnotherNode) {
  const vm::VmId id = vm::VmId::random();
  expect_error(ErrorCode::kNotHere, id.text(), [&] { for_clients_.describe_vm(id); });
  EXPECT_THAT(calls(), ElementsAre("settle"));
  expect_error(ErrorCode::kNotFound, id.text(), [&] { for_operator_.describe_vm(id); });
}

TEST_F(ExistingVms, RemovalGoesThroughTheOwnershipAndMayBeRepeated) {
  const vm::VmId kept = add_vm(test::paused_vm("kept"));
  const vm::VmId id = add_vm(test::paused_vm("box"));
  EXPECT_EQ(for_clients_.resolve_vm("box"), id);
  for_clients_.remove({id}, no_progress());
  for_clients_.remove({id}, no_progress());
  EXPECT_THAT(calls(), ElementsAre("remove", "remove"));
  EXPECT_THAT(for_clients_.list_vm_ids(), ElementsAre(kept));
  expect_error(ErrorCode::kNotFound, "no VM 'box'", [&] { for_clients_.resolve_vm("box"); });
}

}  // namespace
}  // namespace aenv::service
