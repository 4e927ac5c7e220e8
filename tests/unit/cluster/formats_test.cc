// A cluster is upgraded one node at a time, and etcd's values outlast every node. So the keys of the literal
// JSON here, which is what release 9e763e8 writes and reads, may never change.

#include "cluster/bindings.h"
#include "cluster/garbage.h"
#include "cluster/member_messages.h"
#include "cluster/migration_record.h"
#include "unit/json.h"
#include "unit/vm/support.h"

namespace aenv::cluster {
namespace {

using test::expect_json;

const NodeName kNodeA = NodeName::parse("node-a").value();
const vm::VmId kVmId = vm::VmId::parse("0123456789abcdef").value();

TEST(EtcdValues, ABindingHasOnlyTheKeysThatAreSet) {
  expect_json(Binding{kNodeA}, R"({"node": "node-a"})");
  expect_json(Binding{kNodeA, Digest::from_hex(std::string(64, '1')), true, "box", "abc", 2, Revision{7}},
              R"({"node": "node-a", "was_stored": true, "name": "box", "request": "abc", "attempt": 2,
                  "stored": "sha256:1111111111111111111111111111111111111111111111111111111111111111"})");
}

TEST(EtcdValues, ABindingTakesItsRevisionFromEtcd) {
  const Binding binding = Binding::decode({"sandboxes/x", R"({"node": "node-a", "later": 1})", Revision{7}});
  EXPECT_EQ(binding.node, kNodeA);
  EXPECT_EQ(binding.stored, std::nullopt);
  EXPECT_EQ(binding.revision, Revision{7});
  test::expect_error(ErrorCode::kDamaged, "etcd's key sandboxes/x: node is missing", [] {
    Binding::decode({"sandboxes/x", "{}"});
  });
}

TEST(EtcdValues, ANodesDescriptionKeepsItsKeys) {
  const NodeInfo info{.url = {true, "a.test", 8443},
                      .cpus = 4,
                      .memory_bytes = 1000,
                      .max_promised_bytes = 2000,
                      .max_sandboxes = 10,
                      .platforms = {{"qemu", "7.2.0", "kvm", {"avx"}}},
                      .layers = {LayerMark{0xab}, LayerMark{0xffffffff}}};
  const char* text = R"({"url": "https://a.test:8443", "cpus": 4, "memory_bytes": 1000,
    "most_promised_bytes": 2000, "most_sandboxes": 10, "layers": "000000abffffffff",
    "platforms": [{"vmm": "qemu", "version": "7.2.0", "accel": "kvm", "cpu_features": ["avx"]}]})";
  test::expect_keys(Document::of(info), text);
  EXPECT_EQ(to_json_text(from_json_text<NodeInfo>(text, "it")), to_json_text(info));
  EXPECT_EQ(node_info_key(kNodeA), "nodes/node-a/about");
}

TEST(EtcdValues, ANodesLoadAlwaysHasAllItsKeys) {
  expect_json(Load(),
              R"({"sandboxes": 0, "promised_bytes": 0, "short_of_memory": false, "draining": false})");
  expect_json(Load{1, 2, false, true},
              R"({"sandboxes": 1, "promised_bytes": 2, "short_of_memory": false, "draining": true})");
  EXPECT_EQ(load_key(kNodeA), "nodes/node-a/load");
}

// The release lists no garbage, so these keys are only our own.
TEST(EtcdValues, AGarbageEntryHasOnlyTheKeysThatAreSet) {
  expect_json(GarbageEntry(), "{}");
  expect_json(GarbageEntry{parse_time("2026-01-01T00:00:00Z").value(), {kVmId}, kNodeA},
              R"({"not_before": "2026-01-01T00:00:00.000000Z", "readers": ["0123456789abcdef"],
                  "node": "node-a"})");
}

TEST(EtcdValues, AMigrationRecordKeepsItsKeys) {
  const std::string text = R"({
    "manifest": "sha256:4444444444444444444444444444444444444444444444444444444444444444",
    "profile": {"format": 1, "template": "base", "variables": {"A": "100%"}, "secure": true,
      "public_traffic": false, "auto_resume": true, "masked_host": "", "allow_out": [], "deny_out": ["a.test"]},
    "vm": )" + test::kReleasedVm +
                           "}";
  const MigrationRecord record = MigrationRecord::decode(text);
  EXPECT_EQ(record.vm.id, kVmId);
  EXPECT_EQ(record.profile.variables.at("A"), "100%");
  EXPECT_EQ(record.profile.egress.internet, std::nullopt);
  EXPECT_EQ(record.manifest.hex(), std::string(64, '4'));
  test::expect_keys(Document::parse(record.encode(), "it"), text);
}

TEST(EtcdValues, AMigrationRecordSaysNothingOfItsHost) {
  MigrationRecord record{test::paused_vm()};
  const std::string portable = record.encode();
  record.vm.supervisor = record.vm.vmm = ProcessId::self();
  record.vm.runtime["disks"] = "fuse";
  record.vm.checkpoint.oci_config = "{}";
  EXPECT_EQ(record.encode(), portable);
}

TEST(MemberMessages, AnAdoptionKeepsItsPathAndKeys) {
  EXPECT_EQ(adoption_path(kVmId), "/cluster/sandboxes/0123456789abcdef/adopt");
  expect_json(AdoptRequest{.resume = true}, R"({"resume": true})");
  expect_json(AdoptRequest{.needs_room = true}, R"({"needs_room": true})");
  expect_json(AdoptRequest(), "{}");
  EXPECT_FALSE(from_json_text<AdoptRequest>(R"({"needs_room": false})", "it").needs_room);
}

TEST(MemberMessages, AForkKeepsItsPathAndKeys) {
  EXPECT_STREQ(kForksPath, "/cluster/forks");
  expect_json(ForkRequest{R"({"a":"100%"})", {.ttl = Milliseconds(1000)}, "tag-0", 1},
              R"({"passport": "{\"a\":\"100%\"}", "lifetime": {"ttl_ms": 1000}, "request": "tag-0",
                  "attempt": 1})");
  expect_json(ForkRequest(), R"({"passport": "", "lifetime": {}, "request": "", "attempt": 0})");
  expect_json(ForkReply{kVmId}, R"({"id": "0123456789abcdef"})");
}

}  // namespace
}  // namespace aenv::cluster
