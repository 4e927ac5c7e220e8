// Most of these tests go through for_each_field, so they cover a new field of the spec without a change.

#include "vm/model/spec.h"

#include <random>

#include "unit/json.h"
#include "unit/vm/support.h"

namespace aenv::vm {
namespace {

// Each of these gives a field a value that is not empty, and that differs with `n` unless it is a flag.
void fill(bool& value, int /*n*/) { value = true; }
void fill(std::string& value, int n) { value = fmt::format("word{}", n); }
void fill(std::integral auto& value, int n) { value = n; }
[[maybe_unused]] void fill(Milliseconds& value, int n) { value = Milliseconds(n); }
void fill(store::Labels& value, int n) { value = {{"key", std::to_string(n)}}; }
void fill(LifetimeChange& value, int n) { value = {.ttl = Milliseconds(n)}; }
void fill(Profile& value, int n) { fill(value.template_id, n); }
void fill(DriveRequest& value, int n) { fill(value.mount_path, n); }
void fill(MountRequest& value, int n) { fill(value.source, n); }
void fill(Link& value, int n) { value = {"db", std::to_string(n)}; }
void fill(ServiceRequest& value, int n) { fill(value.name, n); }
void fill(net::Mode& value, int n) { value = n % 2 == 0 ? net::Mode::kNone : net::Mode::kNat; }
void fill(net::Rule& value, int n) { value = net::Rule::parse(fmt::format("host{}.test", n)); }
void fill(net::Policy& value, int n) { fill(value.deny.emplace_back(), n); }
template <typename T>
void fill(std::vector<T>& value, int n) {
  fill(value.emplace_back(), n);
}
template <typename T>
void fill(std::optional<T>& value, int n) {
  fill(value.emplace(), n);
}

std::vector<SpecField> all_fields() {
  std::vector<SpecField> fields;
  for_each_field([&](SpecField field) { fields.push_back(field); });
  return fields;
}

VmSpec spec_with(const std::function<bool(SpecField)>& is_set, int n = 1) {
  VmSpec spec;
  for_each_field(
      [&](SpecField field, auto& value) {
        if (is_set(field)) fill(value, n);
      },
      spec);
  return spec;
}

VmSpec spec_with_only(SpecField chosen, int n = 1) {
  return spec_with([&](SpecField field) { return std::string_view(field.key) == chosen.key; }, n);
}

VmSpec full_spec() {
  return spec_with([](SpecField) { return true; });
}

std::vector<std::string> keys_set_in(const VmSpec& spec) {
  const Document empty = Document::of(VmSpec());
  const Document written = Document::of(spec);
  std::vector<std::string> keys;
  for (const SpecField field : all_fields()) {
    if (written.json().at(field.key) != empty.json().at(field.key)) keys.emplace_back(field.key);
  }
  return keys;
}

TEST(Spec, EachFieldHasAKeyAndAMemberOfItsOwn) {
  for (const SpecField field : all_fields())
    EXPECT_THAT(keys_set_in(spec_with_only(field)), testing::ElementsAre(field.key));
}

TEST(Spec, AnyChoiceOfFieldsComesBackFromJson) {
  std::mt19937 random(1);
  for (int round = 1; round <= 100; ++round) {
    const VmSpec spec = spec_with([&](SpecField) { return random() % 2 == 0; }, round);
    ASSERT_EQ(to_json_text(from_json_text<VmSpec>(to_json_text(spec), "it")), to_json_text(spec));
  }
  EXPECT_THAT(keys_set_in(from_json_text<VmSpec>("{}", "it")), testing::IsEmpty());
}

TEST(Spec, KeepsTheKeysThatPoolsAndServersUse) {
  const VmSpec spec{
      .name = "box",
      .labels = {{"team", "a"}},
      .lifetime = {Milliseconds(1000), Expiry::kRemove, Milliseconds(2000)},
      .profile = Profile{"base", {{"A", "b"}}, false, true, true, "masked", {{"a.test"}, {"b.test"}, false}},
      .shape = {2, 256 * kMiB, "qemu", "kvm", "6.1"},
      .cold = true,
      .disk_size_bytes = kGiB,
      .drives = {{{.id = Digest::from_hex(std::string(64, '1')).value()}, "/opt", true}},
      .volumes = {{"data", "/data", true}},
      .disk_iops = 100,
      .disk_bytes_per_second = 200,
      .network = {net::Mode::kNat, net::Policy::parse({"c.test"}, {"d.test"}), true,
                  net::Policy::parse({}, {"e.test"}), net::parse_rules({"c.test"})},
      .strict_confinement = true,
      .virtualized = true};
  const char* text = R"({"name": "box", "labels": {"team": "a"},
    "lifetime": {"ttl_ms": 1000, "on_ttl": "remove", "idle_ms": 2000},
    "profile": {"format": 1, "template": "base", "variables": {"A": "b"}, "secure": false,
      "public_traffic": true, "auto_resume": true, "masked_host": "masked", "allow_out": ["a.test"],
      "deny_out": ["b.test"], "internet": false},
    "cpus": 2, "memory_bytes": 268435456, "vmm": "qemu", "accel": "kvm", "kernel": "6.1",
    "cold": true, "disk_size_bytes": 1073741824,
    "drives": [{"id": "sha256:1111111111111111111111111111111111111111111111111111111111111111",
      "path": "/opt", "read_only": true}],
    "volumes": [{"name": "data", "path": "/data", "read_only": true}],
    "disk_iops": 100, "disk_bytes_per_second": 200,
    "net": "nat", "policy": {"allow": ["c.test"], "deny": ["d.test"]}, "reset_policy": true,
    "policy_limit": {"allow": [], "deny": ["e.test"]}, "required_rules": ["c.test"],
    "strict_confinement": true, "virtualized": true})";
  test::expect_keys(Document::of(spec), text);
  test::expect_keys(Document::of(from_json_text<VmSpec>(text, "it")), text);
}

TEST(Spec, AForksOwnLinkTakesThePlaceOfItsParentsOfThatName) {
  const VmSpec spec =
      inherit({.links = {{"db", "mine"}, {"web", "new"}}}, {.links = {{"db", "old"}, {"cache", "kept"}}});
  std::map<std::string, std::string> targets;
  for (const Link& link : spec.links) EXPECT_TRUE(targets.emplace(link.name, link.vm).second);
  EXPECT_EQ(targets, (decltype(targets){{"cache", "kept"}, {"db", "mine"}, {"web", "new"}}));
}

TEST(Spec, CannotClaimAnotherVmAsAServiceOrUseANameTwice) {
  const std::string id = VmId::random().text();
  EXPECT_EQ(checked({.links = {{"DB", id}}}).links.at(0).name, "db");
  EXPECT_THROW(checked({.links = {{"db", id, true}}}), Error);
  EXPECT_THROW(checked({.links = {{"db", "../x"}}}), Error);
  EXPECT_THROW(checked({.service_of = id}), Error);
  EXPECT_THROW(checked({.links = {{"db", id}}, .services = {{"DB"}}}), Error);
}

TEST(Spec, AForkInheritsLimitsAndIsolationButNoNameClockOrMount) {
  const std::vector<std::string> keys = keys_set_in(inherit({}, full_spec()));
  EXPECT_THAT(keys, testing::IsSupersetOf({"labels", "profile", "disk_iops", "disk_bytes_per_second", "net",
                                           "policy_limit", "strict_confinement", "virtualized"}));
  for (const char* key : {"name", "lifetime", "cold", "drives", "volumes", "reset_policy", "required_rules"})
    EXPECT_THAT(keys, testing::Not(testing::Contains(key)));
}

TEST(Spec, AForksOwnValueWinsOverItsParents) {
  for (const SpecField field : all_fields()) {
    const VmSpec own = spec_with_only(field, 1);
    EXPECT_EQ(to_json_text(inherit(own, spec_with_only(field, 2))), to_json_text(own)) << field.key;
  }
  // Zero lifts a limit, so it is a value too.
  EXPECT_EQ(inherit({.disk_iops = 0}, {.disk_iops = 100}).disk_iops, 0U);
}

TEST(Spec, AForksLabelsAreMergedWithItsParents) {
  EXPECT_EQ(inherit({.labels = {{"a", "own"}}}, {.labels = {{"a", "old"}, {"b", "old"}}}).labels,
            (store::Labels{{"a", "own"}, {"b", "old"}}));
}

TEST(Spec, ResettingThePolicyDropsOnlyTheParentsLimit) {
  const VmSpec fork = inherit({.network = {.reset = true}}, full_spec());
  EXPECT_EQ(fork.network.limit, std::nullopt);
  EXPECT_EQ(fork.network.mode, net::Mode::kNat);
}

TEST(Spec, AKeptFieldReachesAForkThroughTheStoredRecord) {
  VmRecord record = test::paused_vm();
  record.kept = kept_fields_of(full_spec());
  const auto stored = from_json_text<VmRecord>(to_json_text(record), "vm.json");
  const Document fork = Document::of(inherit({}, spec_of(stored, std::nullopt)));
  // These two say where a VM stands in its family, which is not where its parent does.
  VmSpec expected = full_spec();
  expected.forked_from = record.id.text();
  expected.service_of.clear();
  const Document parent = Document::of(expected);
  std::vector<std::string> kept;
  for (const SpecField field : all_fields()) {
    if (field.fork != InFork::kKept) continue;
    kept.emplace_back(field.key);
    EXPECT_EQ(fork.json().at(field.key), parent.json().at(field.key)) << field.key;
  }
  EXPECT_EQ(keys_set_in(record.kept), kept);
}

TEST(Spec, ARecordHasAValueForEveryInheritedField) {
  VmRecord record = test::paused_vm();
  record.labels = {{"team", "a"}};
  record.network = {.mode = net::Mode::kNat, .limit = net::Policy::parse({}, {"all"})};
  record.isolation.strictness = vmm::Strictness::kStrict;
  record.checkpoint.machine.accel = "kvm";
  const VmSpec spec = spec_of(record, Profile());
  for (const SpecField field : all_fields()) {
    if (field.fork == InFork::kFromRecord) EXPECT_THAT(keys_set_in(spec), testing::Contains(field.key));
  }
  EXPECT_EQ(spec.network.limit, record.network.limit);
  const VmSpec emulated = spec_of(test::paused_vm(), std::nullopt);
  EXPECT_FALSE(emulated.virtualized);
  EXPECT_FALSE(emulated.strict_confinement);
}

TEST(Spec, AKeptFieldThatIsUnsetIsStoredAsZero) {
  test::expect_keys(describe_kept({}), R"({"disk_iops": 0, "disk_bytes_per_second": 0})");
}

TEST(Spec, OnlyWhatARunningMemberCannotBeGivenBypassesPools) {
  EXPECT_FALSE(bypasses_pools({}));
  std::vector<std::string> bypassing;
  for (const SpecField field : all_fields()) {
    const VmSpec spec = spec_with_only(field);
    EXPECT_EQ(bypasses_pools(spec), field.pool == InPool::kBypasses) << field.key;
    EXPECT_EQ(keys_set_in(without_fields_given_later(spec)).empty(), field.pool == InPool::kGivenLater)
        << field.key;
    if (bypasses_pools(spec)) bypassing.emplace_back(field.key);
  }
  EXPECT_THAT(bypassing, testing::IsSupersetOf({"cold", "disk_size_bytes", "drives", "volumes"}));
}

TEST(Spec, CheckingGivesOneSpelling) {
  const VmSpec spec = checked({.shape = {.memory_bytes = 129 * kMiB, .vmm = " QEMU", .accel = "auto"},
                               .disk_size_bytes = kGiB + 1,
                               .drives = {{.mount_path = "/opt/../srv/"}},
                               .volumes = {{"data", "/var//data/."}}});
  EXPECT_EQ(spec.shape.memory_bytes, 130 * kMiB);
  EXPECT_EQ(spec.shape.vmm, "qemu");
  EXPECT_EQ(spec.shape.accel, "");
  EXPECT_EQ(spec.disk_size_bytes, kGiB + kMiB);
  EXPECT_EQ(spec.drives.at(0).mount_path, "/srv");
  EXPECT_EQ(spec.volumes.at(0).mount_path, "/var/data");
  EXPECT_EQ(to_json_text(checked(spec)), to_json_text(spec));
  EXPECT_THAT(keys_set_in(checked({})), testing::IsEmpty());
}

TEST(Spec, CheckingRefusesWhatNoCommandLineCouldGive) {
  const auto refused = [](const std::string& words, const VmSpec& spec) {
    test::expect_error(ErrorCode::kUsage, words, [&] { checked(spec); });
  };
  refused("cannot be a name", {.name = "../box"});
  refused("cpus: ", {.shape = {.cpus = 0}});
  refused("cpus: ", {.shape = {.cpus = 65}});
  refused("from 128M to 1T", {.shape = {.memory_bytes = 128 * kMiB - 1}});
  refused("from 128M to 1T", {.shape = {.memory_bytes = 1024 * kGiB + 1}});
  refused("vmm: ", {.shape = {.vmm = "/bin/sh"}});
  refused("accel: ", {.shape = {.accel = "xen"}});
  refused("too large", {.disk_size_bytes = UINT64_MAX});
  for (const char* hostname : {"a b", "a_b", "-a", "a-", "a..b", "a.", "a\nb"})
    refused("not a hostname", {.hostname = hostname});
  refused("at most 64", {.hostname = std::string(65, 'a')});
  EXPECT_EQ(checked({.hostname = "DB-1.42"}).hostname, "db-1.42");
  refused("disk_iops", {.disk_iops = uint64_t{UINT32_MAX} + 1});
  refused("not an absolute path", {.drives = {{.mount_path = "opt"}}});
  refused("not an absolute path", {.volumes = {{"data", std::string("/a\0b", 4)}}});
  refused("colon", {.volumes = {{"a:b", "/data"}}});
  refused("at most 4 drives and volumes",
          {.drives = std::vector<DriveRequest>(3), .volumes = std::vector<MountRequest>(2)});
  const net::Rules all{{.kind = net::Rule::Kind::kAll}};
  refused("all", {.network = {.policy = {.allow = all}}});
  refused("all", {.network = {.limit = net::Policy{.allow = all}}});
  refused("all", {.network = {.required = all}});
}

TEST(Spec, NamesAreNumberedOnlyInABatchOfSeveral) {
  EXPECT_EQ(name_in_batch("job", 0, 1), "job");
  EXPECT_EQ(name_in_batch("job", 0, 3), "job-1");
  EXPECT_EQ(name_in_batch("job", 2, 3), "job-3");
  EXPECT_EQ(name_in_batch("", 2, 3), "");
}

}  // namespace
}  // namespace aenv::vm
