#include "net/reach.h"

#include "net/denials.h"
#include "unit/support.h"

namespace aenv::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Policy policy_of(const std::string& allow, const std::string& deny = "") {
  const auto words = [](const std::string& list) {
    return list.empty() ? std::vector<std::string>() : std::vector{list};
  };
  return Policy::parse(words(allow), words(deny));
}

// Of the first allow rule.
std::string fault(const Policy& policy, const std::vector<Policy>& limits = {}) {
  return ReachCheck(policy, limits).why_ineffective(policy.allow.front()).value_or("");
}

TEST(Reach, AcceptsARuleThatOpensAnything) {
  for (const auto& [allow, deny] : {std::pair{"good.test", ""},
                                    {"good.test", "all"},
                                    {"good.test", "public"},
                                    {"good.test", "good.test:80"},
                                    {"good.test:22", "good.test"},
                                    {"a.good.test", "*.good.test"},
                                    {"*.good.test", "a.good.test,good.test"},
                                    {"public", "0.0.0.0/1"},
                                    {"0.0.0.0/0", ""},
                                    {"host", "host:22"},
                                    {"127.0.0.1:5432", ""},
                                    {"10.0.0.0/8", "10.0.0.0/9"},
                                    {"169.254.0.0/16", ""},
                                    {"192.0.2.7:53", "192.0.2.7"},
                                    {"fd00::/8,good.test", ""}}) {
    EXPECT_EQ(fault(policy_of(allow, deny)), "") << allow << " against " << deny;
  }
}

TEST(Reach, FindsARuleThatDenialsCover) {
  for (const auto& [allow, deny] : {std::pair{"good.test", "good.test"},
                                    {"good.test", "good.test:80,good.test:443"},
                                    {"*.good.test", "*.good.test"},
                                    {"public", "0.0.0.0/0"},
                                    {"host:22", "host:22"},
                                    {"10.0.0.0/8", "10.0.0.0/9,10.128.0.0/9"}}) {
    EXPECT_THAT(fault(policy_of(allow, deny)), HasSubstr("deny rule")) << allow << " against " << deny;
  }
}

TEST(Reach, FindsAnAddressThatNoGuestCanSendTo) {
  for (const char* rule : {"10.213.0.1", "169.254.200.0/24", "224.0.0.251", "0.0.0.0"})
    EXPECT_THAT(fault(policy_of(rule)), HasSubstr("no guest can")) << rule;
  EXPECT_THAT(fault(policy_of("127.0.0.0/8")), HasSubstr("write host"));
  for (const char* rules : {"2001:db8::1", "127.0.0.2", "[2001:db8::1]:22,good.test"})
    EXPECT_THAT(fault(policy_of(rules)), HasSubstr("only through a name")) << rules;
}

TEST(Reach, FindsARuleThatALimitForbids) {
  const std::vector limits{policy_of("good.test,*.wide.test,10.1.0.0/16")};
  for (const char* rule : {"public", "good.test", "a.wide.test", "*.test", "10.0.0.0/8"})
    EXPECT_EQ(fault(policy_of(rule), limits), "") << rule;
  for (const char* rule : {"other.test", "good.test:22", "10.2.0.0/16", "host"})
    EXPECT_THAT(fault(policy_of(rule), limits), HasSubstr("--reset-policy")) << rule;
}

TEST(Reach, ALimitOpensNothingThatThePolicyGuards) {
  const Policy limit = policy_of("good.test,host:22");
  test::expect_error(ErrorCode::kUsage, "allowing host:22 would have no effect: it lies outside",
                     [&] { check_rules_take_effect(limit.allow, {}, {limit}); });
  check_rules_take_effect(limit.allow, policy_of("public,host"), {limit});
}

TEST(Reach, StillJudgesTheLastRuleOfTheLongestList) {
  Policy policy;
  for (uint32_t i = 0; i < 1023; ++i)
    policy.allow.push_back(
        Rule::parse(i % 2 == 0 ? fmt::format("n{}.test", i) : Address::v4(0xc6330000 + i).text()));
  policy.allow.push_back(Rule::parse("224.0.0.1"));
  test::expect_error(ErrorCode::kUsage, "224.0.0.1",
                     [&] { check_rules_take_effect(policy.allow, policy, {}); });
}

TEST(Denials, AreTakenOnceEachAndARepeatCountsAgainAfterwards) {
  const test::Scratch scratch;
  DenialLog log(scratch / "log");
  const Denial lookup{"dns", std::nullopt, "bad.test"};
  log.add(lookup);
  log.add({"tcp", Endpoint{Address::v4(0xc0000201), 22}, ""});
  log.forget_recent();
  log.add(lookup);
  EXPECT_THAT(take_denials(scratch / "log"), ElementsAre("bad.test (dns)", "192.0.2.1:22 (tcp)"));
  EXPECT_THAT(take_denials(scratch / "log"), IsEmpty());
  log.forget_recent();
  log.add(lookup);
  EXPECT_THAT(take_denials(scratch / "log"), ElementsAre("bad.test (dns)"));
}

}  // namespace
}  // namespace aenv::net
