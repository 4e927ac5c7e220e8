#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "net/greeting.h"
#include "net/resolver.h"
#include "net/ruleset.h"

namespace aenv::net {
namespace {

using namespace std::string_literals;
using Words = std::vector<std::string>;

PolicyEvaluator evaluator(const Words& allow, const Words& deny = {}) {
  return PolicyEvaluator(Policy::parse(allow, deny));
}

Destination to(const char* address, uint16_t port = 443, std::string name = {}) {
  return {{Address::parse(address).value(), port}, false, std::move(name)};
}

TEST(Rule, KeepsItsMeaningThroughItsText) {
  for (const char* text : {"public", "host:80", "host.", "all", "10.0.0.0/8", "10.0.0.1:22", "::/0", "::1",
                           "[2001:db8::/32]:443", "*.example.com:8443", "_ldap.example.com"}) {
    EXPECT_EQ(Rule::parse(text).text(), text);
  }
  EXPECT_EQ(Rule::parse("::ffff:10.0.0.0/104"), Rule::parse("10.0.0.0/8"));
}

TEST(Rule, RefusesWhatCouldBeMisread) {
  for (const char* text : {"", "*", "*.", "a.*.com", "*a.com", "10.0.0", "10.0.0.256", "010.0.0.1",
                           "1.0.0.0/33", "a.com:0", "a.com:", "a.com/x", "a b", "a..com", "a\".com",
                           "[::1]:x", ":80", "localhost:80", "host.aenv.internal"}) {
    EXPECT_THROW(Rule::parse(text), Error) << text;
  }
}

TEST(PolicyEvaluator, GuardsEverySpellingOfAPrivateAddress) {
  for (const PolicyEvaluator& wide :
       {evaluator({}), evaluator({"public"}), evaluator({"0.0.0.0/0", "::/0"}), evaluator({"a.test"})}) {
    for (const char* address : {"0.0.0.0", "10.1.1.1", "100.64.0.1", "127.0.0.2", "169.254.7.7", "172.31.0.1",
                                "192.168.1.1", "255.255.255.255", "::", "::1", "::ffff:10.1.1.1", "fd00::1",
                                "fe80::1", "64:ff9b::a01:101", "2002:a01:101::1"}) {
      EXPECT_FALSE(wide.permits(to(address, 443, "a.test"))) << address;
    }
    EXPECT_TRUE(wide.permits(to("203.0.113.1", 443, "a.test")));
    EXPECT_TRUE(wide.permits(to("2001:db8::1", 443, "a.test")));
  }
}

TEST(PolicyEvaluator, LetsTheNarrowestNameDecide) {
  const PolicyEvaluator names =
      evaluator({"*.a.test", "ok.bad.a.test"}, {"*.bad.a.test", "all", "203.0.113.9"});
  for (const char* name : {"x.a.test", "x.y.a.test", "bad.a.test", "ok.bad.a.test"}) {
    EXPECT_TRUE(names.may_resolve(name)) << name;
    EXPECT_TRUE(names.permits(to("203.0.113.1", 443, name))) << name;
    EXPECT_FALSE(names.permits(to("203.0.113.1", 22, name))) << name;
    EXPECT_FALSE(names.permits(to("203.0.113.9", 443, name))) << name;
  }
  for (const char* name : {"a.test", "xa.test", "x.bad.a.test", "x.a.test.other"}) {
    EXPECT_FALSE(names.may_resolve(name)) << name;
    EXPECT_FALSE(names.permits(to("203.0.113.1", 443, name))) << name;
  }
  EXPECT_FALSE(evaluator({"203.0.113.0/24"}).may_resolve("a.test"));
}

class RandomPolicies : public testing::Test {
 protected:
  uint32_t address() {
    constexpr std::array<uint32_t, 6> kNear{0, 0x0a000000, 0x7effff00, 0xa9febf00, 0xcb007100, 0xfffffe00};
    return kNear[random_() % kNear.size()] + random_() % 512;
  }
  uint16_t port() { return std::array<uint16_t, 4>{0, 0, 22, 443}[random_() % 4]; }
  Rules rules() {
    Rules made(random_() % 5);
    for (Rule& rule : made) {
      const unsigned bits = random_() % 33;
      const auto first = static_cast<uint32_t>(address() & ~uint64_t{0} << (32 - bits));
      using enum Rule::Kind;
      rule = {std::array{kPublic, kHost, kName, kRange, kRange, kRange}[random_() % 6],
              {Address::v4(first), 96 + bits},
              "a.test",
              port()};
    }
    return made;
  }

  std::mt19937 random_{1};
};

TEST_F(RandomPolicies, TheFilterAgreesWithTheJudge) {
  for (int round = 0; round < 300; ++round) {
    const PolicyEvaluator random({rules(), rules()}, {{rules(), rules()}});
    const Address own = Address::v4(address());
    const uint16_t number = port();
    const std::vector<Span> spans = open_addresses(random, {{own}}, number);
    for (int probe = 0; probe < 100; ++probe) {
      const uint32_t at = probe == 0 ? own.v4_number() : address();
      const bool open =
          std::ranges::any_of(spans, [&](Span span) { return span.first <= at && at <= span.last; });
      ASSERT_EQ(open, random.permits({{Address::v4(at), number}, Address::v4(at) == own})) << round;
    }
  }
}

TEST_F(RandomPolicies, ALimitNeverWidens) {
  int narrowed = 0;
  for (int round = 0; round < 5000; ++round) {
    const Policy policy{rules(), rules()};
    const Destination where{{Address::v4(address()), port()}, round % 4 == 0, round % 2 == 0 ? "a.test" : ""};
    const bool alone = PolicyEvaluator(policy).permits(where);
    const bool limited = PolicyEvaluator(policy, {{rules(), rules()}}).permits(where);
    ASSERT_LE(limited, alone) << round;
    ASSERT_EQ(PolicyEvaluator(policy, {policy}).permits(where), alone) << round;
    narrowed += limited != alone;
  }
  EXPECT_GT(narrowed, 100);
}

std::string counted(size_t width, const std::string& bytes) {
  std::string length;
  while (width-- > 0) length += static_cast<char>(bytes.size() >> 8 * width);
  return length + bytes;
}

std::string client_hello(const Words& names, size_t record_bytes) {
  std::string extensions = "\0\x17\0\0"s;
  for (const std::string& name : names)
    extensions += "\0\0"s + counted(2, counted(2, '\0' + counted(2, name)));
  const std::string message =
      '\1' + counted(3, std::string(34, 'r') + "\0\0\2cc\1\0"s + counted(2, extensions));
  std::string records;
  for (size_t at = 0; at < message.size(); at += record_bytes)
    records += "\x16\3\1" + counted(2, message.substr(at, record_bytes));
  return records;
}

TEST(Greeting, WaitsForAllOfItHoweverItIsCut) {
  for (const std::string& bytes :
       {client_hello({"A.test"}, 1000), client_hello({"a.test"}, 3),
        "GET / HTTP/1.1\r\nX: y\r\nhOST:  A.test.:80 \r\n\r\n"s, "GET http://a.test/x HTTP/1.0\n\n"s}) {
    for (size_t length = 1; length < bytes.size(); ++length)
      EXPECT_FALSE(read_greeting(bytes.substr(0, length))) << length;
    EXPECT_EQ(read_greeting(bytes).value().name, "a.test");
  }
}

TEST(Greeting, HasNoNameUnlessItHasExactlyOne) {
  for (const std::string& bytes :
       {client_hello({}, 1000), client_hello({"a.test", "b.test"}, 1000), client_hello({"a.test\0b"s}, 1000),
        "GET / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n"s,
        "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"s,
        "CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n"s,
        "GET / HTTP/1.1\r\nHost: a.test:1@b.test\r\n\r\n"s, "GET / HTTP/1.1\r\n\r\nHost: a.test\r\n\r\n"s,
        "SSH-2.0-x\r\n"s}) {
    EXPECT_EQ(read_greeting(bytes).value().name, "") << bytes;
  }
}

TEST(Lookups, GiveTheLatestNameThatHasARuleForThePort) {
  const PolicyEvaluator rules = evaluator({"ssh.test:22", "*.db.test:5432"}, {"mail.test:25"});
  const Address shared = to("203.0.113.1").endpoint.address;
  Lookups lookups;
  for (const char* name : {"ssh.test", "a.db.test", "b.db.test", "mail.test", "a.db.test"})
    lookups.add(name, {shared});
  EXPECT_EQ(lookups.name_of({shared, 22}, rules), "ssh.test");
  EXPECT_EQ(lookups.name_of({shared, 5432}, rules), "a.db.test");
  EXPECT_EQ(lookups.name_of({shared, 25}, rules), "mail.test");
  EXPECT_EQ(lookups.name_of({shared, 23}, rules), "");
  EXPECT_EQ(lookups.name_of(to("203.0.113.2", 22).endpoint, rules), "");
  for (int number = 0; number < 1024; ++number) lookups.add(std::to_string(number) + ".test", {shared});
  EXPECT_EQ(lookups.name_of({shared, 22}, rules), "");
}

// Everything is denied, so no query leaves this process.
TEST(Resolver, AnswersDamagedQueriesWithoutAnAddress) {
  DenialLog log("/dev/null");
  Lookups lookups;
  const PolicyEvaluator closed = evaluator({}, {"all"});
  const std::string query = "id\1\0\0\1\0\0\0\0\0\0\1a\4TeSt\0\0\1\0\1"s;
  EXPECT_EQ(answer_query(query, true, closed, log, lookups), "id\x81\x83" + query.substr(4));
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = query.substr(0, query.size() - random() % 3 * (random() % 10));
    damaged[random() % damaged.size()] = static_cast<char>(random());
    const std::string answer = answer_query(damaged, true, closed, log, lookups);
    ASSERT_LE(answer.size(), damaged.size()) << round;
    ASSERT_TRUE(answer.empty() || (answer[3] & 15) != 0) << round;
  }
}

}  // namespace
}  // namespace aenv::net
