#include "net/link_address.h"

#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace aenv::net {
namespace {

// The addresses are 10.213.128.1 to 10.213.255.254, without those that end in 0 or 255. No container runtime
// uses them by default.
constexpr uint32_t kFirstLinkSubnet = 0x0ad58000;
constexpr uint32_t kHostsInSubnet = 254;
constexpr uint32_t kLinkAddressCount = 128 * kHostsInSubnet;

uint32_t fnv1a(std::string_view text) {
  uint32_t hash = 2166136261U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619U;
  return hash;
}

}  // namespace

std::vector<LinkAddress> assign_link_addresses(const std::vector<std::string>& names) {
  if (names.size() > kLinkAddressCount) fail(ErrorCode::kUsage, "there are too many links");
  // Names choose in sorted order, so that the order of the links on a command line changes nothing.
  std::map<std::string, Address> chosen;
  for (const std::string& name : names) chosen[to_lower(name)];
  std::set<uint32_t> taken;
  for (auto& [name, address] : chosen) {
    uint32_t index = fnv1a(name) % kLinkAddressCount;
    while (!taken.insert(index).second) index = (index + 1) % kLinkAddressCount;
    address = Address::v4(kFirstLinkSubnet + (index / kHostsInSubnet << 8) + index % kHostsInSubnet + 1);
  }
  std::vector<LinkAddress> links;
  links.reserve(names.size());
  for (const std::string& name : names) links.push_back({to_lower(name), chosen.at(to_lower(name))});
  return links;
}

std::string hosts_lines(std::span<const LinkAddress> links) {
  std::string lines;
  for (const LinkAddress& link : links) lines += fmt::format("{}\t{}\n", link.address.text(), link.name);
  return lines;
}

}  // namespace aenv::net
