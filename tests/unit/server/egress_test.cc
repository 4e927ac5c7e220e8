#include "server/e2b/egress.h"

#include <gtest/gtest.h>

#include <random>

#include "net/policy_evaluator.h"

namespace aenv::server {
namespace {

// Nothing is sent to these addresses: the evaluator is only asked about them.
TEST(Egress, MeansWhatTheProtocolSaysAndOpensNothingPrivate) {
  constexpr std::array kRanges{"0.0.0.0/0",     "203.0.113.0/24",  "203.0.113.0/28", "203.0.113.5",
                               "203.0.113.200", "198.51.100.0/24", "10.0.0.0/8",     "10.1.1.1"};
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    vm::Egress egress{.internet = random() % 5 != 0};
    for (const char* range : kRanges) {
      if (random() % 4 == 0) egress.allow.emplace_back(range);
      if (random() % 4 == 0) egress.deny.emplace_back(range);
    }
    const net::PolicyEvaluator evaluator({}, {to_limit(egress)});
    for (const std::string text :
         {"203.0.113.5", "203.0.113.6", "203.0.113.200", "198.51.100.1", "192.0.2.1", "10.1.1.1"}) {
      const net::Address address = net::Address::parse(text).value();
      const auto listed = [&](const std::vector<std::string>& ranges) {
        return std::ranges::any_of(
            ranges, [&](const std::string& range) { return net::Cidr::parse(range)->contains(address); });
      };
      const bool expected = !text.starts_with("10.") &&
                            (listed(egress.allow) || (egress.internet == true && !listed(egress.deny)));
      ASSERT_EQ(evaluator.permits({{address, 443}}), expected) << "round " << round << ", " << text;
    }
  }
}

}  // namespace
}  // namespace aenv::server
