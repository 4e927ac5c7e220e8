#include "vm/model/policy_change.h"

#include <random>

#include "unit/support.h"

namespace aenv::vm {
namespace {

using net::Policy;

// "ALLOWED... / DENIED...", for a VM that had `before`.
std::string rules_after(const Policy& before, const PolicyChange& change) {
  VmRecord record{.network = {.policy = before}};
  apply(change, record);
  std::string text;
  for (const net::Rule& rule : record.network.policy.allow) text += rule.text() + " ";
  text += "/";
  for (const net::Rule& rule : record.network.policy.deny) text += " " + rule.text();
  return text;
}

TEST(PolicyChanges, AnAddedRuleLeavesTheOtherListAndIsNotRepeated) {
  const Policy before = Policy::parse({"a.test,b.test"}, {"c.test"});
  EXPECT_EQ(rules_after(before, {.add = Policy::parse({"a.test,c.test"}, {"b.test"})}),
            "a.test c.test / b.test");
  EXPECT_EQ(rules_after(before, {}), "a.test b.test / c.test");
}

TEST(PolicyChanges, ReplacingComesBeforeRemovingAndAdding) {
  EXPECT_EQ(rules_after(Policy::parse({"old.test"}, {}), {.replace = Policy::parse({"a.test,b.test"}, {}),
                                                          .remove = net::parse_rules({"a.test"}),
                                                          .add = Policy::parse({"c.test"}, {})}),
            "b.test c.test /");
}

TEST(PolicyChanges, OnlyReplacingCanOpenTheInternetAgain) {
  const Policy before = Policy::parse({"a.test"}, {});
  EXPECT_EQ(rules_after(before, {.remove = net::parse_rules({"a.test"})}), "/ all");
  EXPECT_EQ(rules_after(before, {.add = Policy::parse({}, {"a.test"})}), "/ a.test all");
  EXPECT_EQ(rules_after(before, {.replace = Policy()}), "/");
}

TEST(PolicyChanges, DenyingAllDropsTheEarlierAllowRules) {
  EXPECT_EQ(rules_after(Policy::parse({"a.test"}, {}), {.add = Policy::parse({"b.test"}, {"all"})}),
            "b.test / all");
}

TEST(PolicyChanges, OneThatFailsChangesNothing) {
  const Policy policy = Policy::parse({"a.test"}, {});
  VmRecord record{.name = "box", .network = {.policy = policy, .limit = policy}};
  test::expect_error(ErrorCode::kNotFound, "VM box has no rule 'b.test' of its own", [&] {
    apply({.drop_limits = true, .remove = net::parse_rules({"a.test,b.test"})}, record);
  });
  test::expect_error(ErrorCode::kUsage, "all", [&] {
    apply({.drop_limits = true, .add = {.allow = {{.kind = net::Rule::Kind::kAll}}}}, record);
  });
  EXPECT_EQ(record.network.policy, policy);
  EXPECT_EQ(record.network.limit, policy);
}

TEST(PolicyChanges, LimitsStayUntilTheyAreDropped) {
  const Policy limit = Policy::parse({}, {"a.test"});
  VmRecord record{.checkpoint = {.network_limits = {{.deny = {"b.test"}}}}};
  apply({.limit = limit}, record);
  apply({.replace = Policy()}, record);
  EXPECT_EQ(record.network.limit, limit);
  EXPECT_EQ(record.checkpoint.network_limits.size(), 1U);
  apply({.drop_limits = true}, record);
  EXPECT_EQ(record.network.limit, Policy());
  EXPECT_TRUE(record.checkpoint.network_limits.empty());
}

TEST(PolicyChanges, NoEditEmptiesAnAllowListWithoutDenyingAll) {
  const net::Rules rules = net::parse_rules({"a.test,*.b.test,192.0.2.0/24"});
  std::mt19937 random(1);
  int emptied = 0;
  for (int round = 0; round < 500; ++round) {
    VmRecord record{.network = {.policy = {.allow = {rules[0]}}}};
    PolicyChange change;
    for (const net::Rule& rule : rules) {
      const bool is_listed = rule == rules[0] || random() % 2 == 0;
      if (is_listed) net::add_rules(record.network.policy.allow, {rule});
      if (is_listed && random() % 2 == 0) change.remove.push_back(rule);
      if (random() % 2 == 0) (random() % 4 == 0 ? change.add.allow : change.add.deny).push_back(rule);
    }
    apply(change, record);
    const Policy& after = record.network.policy;
    ASSERT_EQ(after.allow.empty(), denies_all(after)) << to_json_text(change);
    emptied += after.allow.empty() ? 1 : 0;
  }
  EXPECT_GT(emptied, 0);
}

}  // namespace
}  // namespace aenv::vm
