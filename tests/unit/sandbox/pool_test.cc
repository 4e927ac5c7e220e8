#include <functional>
#include <set>

#include "unit/support.h"
#include "vm/ops/pool_record.h"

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
      [](VmRecord& record, LaunchPlan&) { record.limits.iops = 100; },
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
              plan.timeout = Milliseconds(5);
              plan.access = {"a login"};
            }));
}

}  // namespace
}  // namespace aenv::vm
