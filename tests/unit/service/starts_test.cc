// What LocalService does before it starts a VM. Each start here ends before a VMM would be needed.

#include "service/hidden.h"
#include "unit/service/support.h"

namespace aenv::service {
namespace {

using test::expect_error;
using testing::ElementsAre;
using testing::IsEmpty;

class Starts : public ServiceTest {
 protected:
  // The admission that a start asks for, and is refused.
  std::string admission_for(const Source& source, const StartRequest& request) {
    log_.failures["admit_new"] = ErrorCode::kOverloaded;
    expect_error(ErrorCode::kOverloaded, "admit_new fails",
                 [&] { for_clients_.start(source, request, no_progress()); });
    return calls().back();
  }

  // As if a start with that key had made the VM.
  void add_key(const std::string& hash, const vm::VmId& id) {
    const auto reservation = ownership_.reserve({hash});
    ownership_.add({id}, {hash});
    calls();
  }

  const store::Entry image_ = add_record({"base"});
};

TEST_F(Starts, ARefusedAdmissionStartsAndAddsNothing) {
  log_.failures["admit_new"] = ErrorCode::kOverloaded;
  expect_error(ErrorCode::kOverloaded, "admit_new fails",
               [&] { for_clients_.start(image_, {.spec = {.name = "box"}, .count = 3}, no_progress()); });
  EXPECT_THAT(calls(), ElementsAre("reserve", "admit_new 3x1024M"));
  EXPECT_THAT(vm::list_vm_ids(store_), IsEmpty());
}

TEST_F(Starts, AskForTheMemoryOfTheSpecElseTheSourceElseTheSettings) {
  settings_ = settings_with(store_, {"AENV_MEMORY=384M"});
  const store::Entry snapshot =
      add_record({}, "root", store::GuestState{.machine = {.cpus = 1, .memory_bytes = 512 * kMiB}});
  const vm::VmId parent = add_vm(test::paused_vm());
  EXPECT_EQ(admission_for(image_, {}), "admit_new 1x384M");
  EXPECT_EQ(admission_for(snapshot, {}), "admit_new 1x512M");
  EXPECT_EQ(admission_for(parent, {.count = 2}), "admit_new 2x256M");
  for (const Source& source : std::vector<Source>{image_, snapshot, parent})
    EXPECT_EQ(admission_for(source, {.spec = {.shape = {.memory_bytes = 2 * kGiB}}}), "admit_new 1x2048M");
}

TEST_F(Starts, EveryWayToStartAsksForAdmission) {
  log_.failures = {{"admit", ErrorCode::kOverloaded}, {"admit_new", ErrorCode::kOverloaded}};
  expect_error(ErrorCode::kOverloaded, "admit_new fails",
               [&] { for_clients_.pin(image_, false)->start({}, no_progress()); });
  expect_error(ErrorCode::kOverloaded, "admit_new fails",
               [&] { for_operator_.start(image_, {}, no_progress()); });
  calls();
  // No cluster hears of a hidden VM, and it may run when the disk is full, so that files can be removed.
  expect_error(ErrorCode::kOverloaded, "admit fails", [&] {
    for_clients_.start_hidden(image_, {.labels = {{kHiddenLabel, ""}}}, no_progress());
  });
  EXPECT_THAT(calls(), ElementsAre("admit 1x1024M"));
}

TEST_F(Starts, AClientThatLeftWhileItWaitedGetsNoVmAndItsRoomIsReturned) {
  const StartRequest request{.check_wanted = [] { fail(ErrorCode::kClientGone, "the client has gone"); }};
  expect_error(ErrorCode::kClientGone, "has gone",
               [&] { for_clients_.start(image_, request, no_progress()); });
  EXPECT_THAT(calls(), ElementsAre("reserve", "admit_new 1x1024M", "ticket returned"));
  EXPECT_THAT(vm::list_vm_ids(store_), IsEmpty());
}

TEST_F(Starts, OneThatFailsReturnsItsRoomAndAddsNothing) {
  const vm::VmId parent = add_vm(test::paused_vm());
  expect_error(ErrorCode::kUsage, "cannot shrink",
               [&] { for_clients_.start(parent, {.spec = {.disk_size_bytes = kMiB}}, no_progress()); });
  EXPECT_THAT(calls(), ElementsAre("reserve", "settle", "admit_new 1x256M", "ticket returned"));
  EXPECT_THAT(vm::list_vm_ids(store_), ElementsAre(parent));
}

TEST_F(Starts, AForkOfAFailedVmIsRefusedBeforeAdmission) {
  vm::VmRecord parent = test::paused_vm("box");
  parent.state = vm::VmState::kFailed;
  parent.failure = "its guest halted";
  expect_error(ErrorCode::kFailed, "VM box has failed: its guest halted",
               [&] { for_clients_.start(add_vm(parent), {}, no_progress()); });
  EXPECT_THAT(calls(), ElementsAre("reserve", "settle"));
}

TEST_F(Starts, OnlyClientsAreHeldToTheClientRulesAndThatComesFirst) {
  log_.failures["admit_new"] = ErrorCode::kOverloaded;
  const StartRequest request{.spec = {.network = {.reset = true}}};
  expect_error(ErrorCode::kUsage, "only the node's operator",
               [&] { for_clients_.start(image_, request, no_progress()); });
  EXPECT_THAT(calls(), IsEmpty());
  expect_error(ErrorCode::kOverloaded, "admit_new fails",
               [&] { for_operator_.start(image_, request, no_progress()); });
}

TEST_F(Starts, AClientsDrivesAndVolumesMustExistOnTheServer) {
  const auto start = [&](const vm::VmSpec& spec) { for_clients_.start(image_, {spec}, no_progress()); };
  const store::Entry made_up{sha256("made up"), image_.record};
  expect_error(ErrorCode::kNotFound, made_up.id.short_hex(), [&] { start({.drives = {{made_up, "/opt"}}}); });
  expect_error(ErrorCode::kNotFound, "no volume 'data'", [&] { start({.volumes = {{"data", "/data"}}}); });
  EXPECT_THAT(calls(), IsEmpty());
}

TEST_F(Starts, ARepeatedKeyGivesTheEarlierVmWithoutAdmission) {
  const vm::VmId earlier = add_vm(test::paused_vm());
  add_key("abc", earlier);
  const auto vms = for_clients_.start_here(image_, {.key = {"abc"}}, no_progress());
  EXPECT_TRUE(vms->is_replay());
  EXPECT_THAT(vms->ids(), ElementsAre(earlier));
  EXPECT_THAT(calls(), ElementsAre("reserve abc"));
}

TEST_F(Starts, ARepeatedRequestCannotRemoveTheEarlierVm) {
  const vm::VmId earlier = add_vm(test::paused_vm());
  add_key("abc", earlier);
  for_clients_.start(image_, {.key = {"abc"}}, no_progress());
  for_clients_.start(image_, {.key = {"abc"}}, no_progress())->remove(no_progress());
  EXPECT_THAT(vm::list_vm_ids(store_), ElementsAre(earlier));
}

TEST_F(Starts, AKeyCountsOnlyForASingleVm) {
  add_key("abc", add_vm(test::paused_vm()));
  EXPECT_EQ(admission_for(image_, {.count = 2, .key = {"abc"}}), "admit_new 2x1024M");
}

TEST_F(Starts, AWordMayMeanAVmOrAnImageButNotBoth) {
  const vm::VmId box = add_vm(test::paused_vm("box"));
  EXPECT_EQ(std::get<vm::VmId>(for_operator_.resolve_source("box")), box);
  EXPECT_EQ(std::get<store::Entry>(for_operator_.resolve_source("base")).id, image_.id);
  expect_error(ErrorCode::kNotFound, "no VM, image or snapshot 'other'",
               [&] { for_operator_.resolve_source("other"); });
  add_vm(test::paused_vm("base"));
  expect_error(ErrorCode::kUsage, "'base' is ambiguous", [&] { for_operator_.resolve_source("base"); });
}

}  // namespace
}  // namespace aenv::service
