#include "vm/ops/pool.h"

#include <functional>
#include <future>
#include <set>

#include "base/rpc.h"
#include "base/socket.h"
#include "storage/store/workspace.h"
#include "unit/vm/support.h"
#include "vm/model/messages.h"

namespace aenv::vm {
namespace {

using Change = std::function<void(VmRecord&, LaunchPlan&)>;

std::string key_after(const Change& change) {
  VmRecord record{.id = VmId::random(), .network = {.mode = net::Mode::kNat}};
  LaunchPlan plan{.program = "/usr/bin/qemu-system-x86_64"};
  change(record, plan);
  return pool_key(record, plan).hex();
}

TEST(PoolKey, DiffersWithEverySettingThatShapesAVm) {
  const std::vector<Change> changes{
      [](VmRecord&, LaunchPlan&) {},
      [](VmRecord&, LaunchPlan& plan) { plan.strictness = vmm::Strictness::kStrict; },
      [](VmRecord&, LaunchPlan& plan) { plan.strictness = vmm::Strictness::kOff; },
      [](VmRecord&, LaunchPlan& plan) { plan.program = "/opt/qemu"; },
      [](VmRecord&, LaunchPlan& plan) { plan.use_fuse = !plan.use_fuse; },
      [](VmRecord&, LaunchPlan& plan) { plan.write_tracking = false; },
      [](VmRecord&, LaunchPlan& plan) { plan.uplink = net::Uplink::kPasta; },
      [](VmRecord& record, LaunchPlan&) { record.kept.disk_iops = 100; },
      [](VmRecord& record, LaunchPlan&) { record.checkpoint.machine.accel = "kvm"; },
      [](VmRecord& record, LaunchPlan&) { record.network.mode = net::Mode::kNone; },
      [](VmRecord& record, LaunchPlan&) { record.network.policy = net::Policy::parse({}, {"all"}); },
      [](VmRecord& record, LaunchPlan&) { record.network.limit = net::Policy::parse({}, {"all"}); },
  };
  std::set<std::string> keys;
  for (const Change& change : changes) EXPECT_TRUE(keys.insert(key_after(change)).second) << keys.size();
}

TEST(PoolKey, IgnoresWhatAMemberIsGivenWhenItIsTaken) {
  EXPECT_EQ(key_after([](VmRecord& record, LaunchPlan&) { record.pool = "box"; }),
            key_after([](VmRecord& record, LaunchPlan& plan) {
              record.name = "job";
              record.created = "2026-01-01T00:00:00Z";
              record.labels["job"] = "1";
              record.lifetime.ttl = Milliseconds(5);
              plan.timeout = Milliseconds(5);
              plan.access = {"a login"};
            }));
}

TEST(PoolKey, IsTheSameForNoLimitAndALimitOfZero) {
  EXPECT_EQ(key_after([](VmRecord&, LaunchPlan&) {}),
            key_after([](VmRecord& record, LaunchPlan&) { record.kept.disk_iops = 0; }));
}

TEST(PoolKey, IgnoresTheUplinkOfAVmWithNoNetwork) {
  const auto offline_with = [](net::Uplink uplink) {
    return key_after([&](VmRecord& record, LaunchPlan& plan) {
      record.network.mode = net::Mode::kNone;
      plan.uplink = uplink;
    });
  };
  EXPECT_EQ(offline_with(net::Uplink::kPasta), offline_with(net::Uplink::kAuto));
}

// A pool of the image "base". The test stands in for its members' supervisors.
class Pools : public testing::Test {
 protected:
  Pools() {
    wanted_.source = store::Workspace(store_).publish_record({});
    store::set_name(store_, "base", wanted_.source);
    write_pool(store_, {.ref = "base", .size = 2});
    // With this held, a refill seems to be waiting already, so none is spawned.
    locks_.push_back(FileLock::acquire(pool_file().parent_path() / "refill.lock", LockMode::kExclusive));
  }
  ~Pools() override { taken_.abandon(); }

  [[nodiscard]] Path pool_file() const { return store_.root() / "pools/base/pool.json"; }

  // A running member that is marked as ready for `wanted_`, whatever `change` does to its record.
  VmId add_member(const std::function<void(VmRecord&)>& change = [](VmRecord&) {}) {
    VmRecord member = wanted_;
    member.id = VmId::random();
    member.name = "";
    member.pool = "base";
    change(member);
    locks_.push_back(test::add_running_vm(store_, member));
    add_ready_marker(store_, "base", member.id, pool_key(wanted_, {}));
    return member.id;
  }

  // Answers one request to the member's supervisor, and gives that request.
  std::future<Adopt> answer_once(const VmId& member, std::function<bool()> reply) {
    return std::async(std::launch::async, [listener = listen_unix(VmFolder(store_, member).control_socket()),
                                           reply = std::move(reply)] {
      const Deadline deadline = Deadline::after(std::chrono::seconds(20));
      if (!wait_readable(listener.get(), deadline)) fail(ErrorCode::kFailed, "no start came");
      const UniqueFd client = accept_client(listener.get());
      const Document request = receive_document(client.get(), "the start", deadline).value();
      reply_with_document(client.get(), [&] { return Document::of(reply()); });
      return request.as<Adopt>("the request");
    });
  }

  // Returns the records for which no member was taken.
  std::vector<VmRecord> take(std::vector<VmRecord> records) {
    return take_from_pools(store_, std::move(records), {}, taken_);
  }
  std::vector<VmId> markers() { return list_ready_markers(store_, "base"); }

  const test::Scratch scratch_;
  const store::Store store_ = store::Store::open(scratch_ / "state");
  VmRecord wanted_ = test::paused_vm("job");
  std::vector<FileLock> locks_;
  NewVms taken_{store_};
};

TEST_F(Pools, OneThatTheReleaseSetIsRead) {
  write_file_atomically(pool_file(), R"({"size": 3, "options": {"cpus": 2, "disk_iops": 50, "net": "nat",
    "policy": {"allow": ["a.test"], "deny": []}, "reset_policy": true}})");
  const Pool pool = find_pool(store_, "base").value();
  EXPECT_EQ(pool.size, 3U);
  EXPECT_EQ(pool.spec.shape.cpus, 2U);
  EXPECT_EQ(pool.spec.disk_iops, 50U);
  EXPECT_EQ(pool.spec.network.mode, net::Mode::kNat);
  EXPECT_EQ(pool.spec.network.policy, net::Policy::parse({"a.test"}, {}));
  EXPECT_TRUE(pool.spec.network.reset);
  EXPECT_FALSE(pool.variables.has_value());
}

TEST_F(Pools, ADamagedOneDoesNotHideTheOthers) {
  write_pool(store_, {.ref = "team/app", .size = 1});
  write_file_atomically(pool_file(), "{");
  EXPECT_THAT(list_pools(store_), testing::ElementsAre(testing::Field(&Pool::ref, "team/app")));
}

TEST_F(Pools, AReadyMarkerIsForOneKeyAndOnlyOneCallerRemovesIt) {
  const VmId member = VmId::random();
  add_ready_marker(store_, "base", member, sha256("key"));
  EXPECT_THAT(markers(), testing::ElementsAre(member));
  EXPECT_TRUE(is_ready_for(store_, "base", member, sha256("key")));
  EXPECT_FALSE(is_ready_for(store_, "base", member, sha256("other key")));
  EXPECT_TRUE(remove_ready_marker(store_, "base", member));
  EXPECT_FALSE(remove_ready_marker(store_, "base", member));
  EXPECT_FALSE(is_ready_for(store_, "base", member, sha256("key")));
}

TEST_F(Pools, OnlyRunningMembersOfTheCurrentImageAreReady) {
  const VmId ready = add_member();
  add_member([](VmRecord& taken) { taken.pool = ""; });
  add_member([](VmRecord& outdated) { outdated.source = sha256("an earlier image"); });
  remove_ready_marker(store_, "base", add_member());
  add_member();
  locks_.pop_back();  // its supervisor dies
  EXPECT_THAT(ready_members(store_, find_pool(store_, "base").value()), testing::ElementsAre(ready));
}

TEST_F(Pools, AStartTakesAMemberAndGivesItItsNameLabelsAndLifetime) {
  const VmId member = add_member();
  auto request = answer_once(member, [] { return true; });
  wanted_.labels = {{"team", "a"}};
  wanted_.lifetime.ttl = Milliseconds(5000);
  VmRecord second = wanted_;
  second.name = "second";
  EXPECT_THAT(take({wanted_, second}), testing::ElementsAre(testing::Field(&VmRecord::name, "second")));
  EXPECT_THAT(taken_.ids(), testing::ElementsAre(member));
  EXPECT_THAT(markers(), testing::IsEmpty());
  const Adopt adoption = request.get();
  EXPECT_EQ(adoption.name, "job");
  EXPECT_EQ(adoption.labels, wanted_.labels);
  EXPECT_EQ(adoption.lifetime.ttl, Milliseconds(5000));
}

// A start removes a member's marker before it asks the supervisor, so a marker that stays was passed over.
TEST_F(Pools, AStartPassesOverAMemberThatDiffers) {
  const VmId member = add_member();
  for (const auto& change : std::vector<std::function<void(VmRecord&)>>{
           [](VmRecord& record) { record.source = sha256("another image"); },
           [](VmRecord& record) { record.kept.disk_iops = 100; },
           [](VmRecord& record) { record.checkpoint.machine.cpus = 2; },
           [](VmRecord& record) { record.isolation.strictness = vmm::Strictness::kStrict; }}) {
    VmRecord record = wanted_;
    change(record);
    EXPECT_EQ(take({record}).size(), 1U);
    EXPECT_THAT(markers(), testing::ElementsAre(member));
  }
}

TEST_F(Pools, AStartPassesOverAMemberWhosePolicyWasChangedWhileItWaited) {
  const net::Policy policy = net::Policy::parse({}, {"a.test"});
  add_member([&](VmRecord& member) { member.network.policy = policy; });
  add_member([&](VmRecord& member) { member.network.limit = policy; });
  EXPECT_EQ(take({wanted_}).size(), 1U);
  EXPECT_EQ(markers().size(), 2U);
}

TEST_F(Pools, AStartDoesWithoutAMemberThatAnotherStartHasTaken) {
  auto request = answer_once(add_member(), [] { return false; });
  EXPECT_EQ(take({wanted_}).size(), 1U);
  EXPECT_EQ(request.get().name, "job");
  EXPECT_THAT(taken_.ids(), testing::IsEmpty());
  EXPECT_THAT(markers(), testing::IsEmpty());
}

TEST_F(Pools, AMemberStaysReadyIfTheStartsNameIsTaken) {
  const VmId member = add_member();
  [[maybe_unused]] const auto supervisor =
      answer_once(member, []() -> bool { fail(ErrorCode::kConflict, "the name is taken"); });
  test::expect_error(ErrorCode::kConflict, "the name is taken", [&] { take({wanted_}); });
  EXPECT_TRUE(is_ready_for(store_, "base", member, pool_key(wanted_, {})));
}

}  // namespace
}  // namespace aenv::vm
