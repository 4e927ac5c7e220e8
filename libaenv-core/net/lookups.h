#pragma once

#include <deque>
#include <mutex>

#include "net/policy_evaluator.h"

namespace aenv::net {

// The addresses that our resolver recently gave a guest, with their names. They tell which name a connection
// is for when its protocol does not say. Any thread may use this class.
class Lookups {
 public:
  void add(const std::string& name, const std::vector<Address>& addresses);
  // The latest name for this address that a rule allows or denies on this port. The result is empty if there
  // is none.
  [[nodiscard]] std::string name_of(const Endpoint& endpoint, const PolicyEvaluator& evaluator) const;

 private:
  // Keeps the resolver's threads from changing the list while a thread of the proxy searches it.
  mutable std::mutex mutex_;
  std::deque<std::pair<Address, std::string>> latest_first_;
};

}  // namespace aenv::net
