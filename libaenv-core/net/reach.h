#pragma once

#include <memory>
#include <optional>

#include "net/policy.h"

namespace aenv::net {

// Finds out whether an allow rule lets a guest reach anything. It asks a PolicyEvaluator about each
// destination at which the answer could change, so it cannot disagree with what is enforced.
class ReachCheck {
 public:
  // The arguments are those of a PolicyEvaluator.
  ReachCheck(Policy policy, std::vector<Policy> limits);
  ReachCheck(const ReachCheck&) = delete;
  ReachCheck& operator=(const ReachCheck&) = delete;
  ~ReachCheck();

  // If the guest can reach nothing that the rule names, returns the reason and a remedy. Otherwise returns
  // nullopt. Each ReachCheck has a budget of comparisons, and once that is used up, every further rule counts
  // as effective.
  [[nodiscard]] std::optional<std::string> why_ineffective(const Rule& rule);

 private:
  class Search;

  const Policy policy_;
  const std::vector<Policy> limits_;
  const std::vector<Address> host_addresses_;
  size_t comparisons_left_;
  const std::unique_ptr<Search> in_force_;
};

// Throws kUsage for the first of `rules` that cannot take effect.
void check_rules_take_effect(const Rules& rules, const Policy& policy, const std::vector<Policy>& limits);

}  // namespace aenv::net
