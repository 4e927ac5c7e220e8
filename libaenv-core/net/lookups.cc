#include "net/lookups.h"

namespace aenv::net {
namespace {

constexpr size_t kMaxLookups = 1024;

}  // namespace

void Lookups::add(const std::string& name, const std::vector<Address>& addresses) {
  const std::lock_guard lock(mutex_);
  for (const Address& address : addresses) {
    std::erase(latest_first_, std::pair(address, name));
    latest_first_.emplace_front(address, name);
  }
  if (latest_first_.size() > kMaxLookups) latest_first_.resize(kMaxLookups);
}

std::string Lookups::name_of(const Endpoint& endpoint, const PolicyEvaluator& evaluator) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [address, name] : latest_first_) {
    if (address == endpoint.address &&
        (evaluator.allows_name(name, endpoint.port) || evaluator.denies_name(name, endpoint.port))) {
      return name;
    }
  }
  return {};
}

}  // namespace aenv::net
